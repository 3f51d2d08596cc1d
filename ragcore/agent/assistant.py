"""The assistant that the dashboard, CLI, HTTP API and evals all run."""

import asyncio
import queue
import threading
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from ragcore import tracing
from ragcore.agent import conversation_state, inputs, prompts, router, spans
from ragcore.agent.async_bridge import run_in_thread
from ragcore.agent.callbacks import Callback, build_callback_chain
from ragcore.agent.caller import Caller
from ragcore.agent.inputs import DEFAULT_USER
from ragcore.agent.local.model import LocalModel
from ragcore.agent.model_client import BudgetedModelClient, plan_request
from ragcore.agent.records import load_turn
from ragcore.agent.retriever import Retriever
from ragcore.agent.state import RoutedMessage, TurnContext, TurnState
from ragcore.agent.tools import Tool, Toolbox, calculator
from ragcore.agent.turn import Event, Listener, Turn
from ragcore.budget.candidates import Candidates
from ragcore.budget.enforcer import Plan, enforce_budget
from ragcore.budget.limits import Budget
from ragcore.budget.tokens import DEFAULT_TOKENIZER, TokenCounter
from ragcore.errors import DownloadError, InvalidInputError
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.filters import Where
from ragcore.knowledge.library import Library
from ragcore.knowledge.search.survey import Survey, survey
from ragcore.models.chat import ChatModel
from ragcore.models.counters import load_counter
from ragcore.models.providers import connect_model, get_provider_capabilities, langchain
from ragcore.settings import Settings
from ragcore.store import users
from ragcore.store.conversations import Conversations, History
from ragcore.store.facts import Facts
from ragcore.store.secrets import hide_secrets
from ragcore.store.turn_sources import LISTING_ID

# Turns of one conversation run serially, so that each sees the previous one.
_conversation_locks: WeakValueDictionary[tuple[object, ...], Any] = WeakValueDictionary()
_conversation_locks_mutex = threading.Lock()


class Assistant:
    """Answers questions from documents, in requests that never exceed their budget."""

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        model: Any = None,
        tools: Iterable[Tool] = (),
        callbacks: Iterable[Callback] = (),
        retriever: Any = None,
    ) -> None:
        """Create an assistant.

        Args:
            settings: By default, the settings in the environment.
            model: A LangChain chat model, which replaces the provider in `settings`.
            tools: Functions that the model may call, in addition to the calculator.
            callbacks: Hooks that run before the built-in ones.
            retriever: A function from a query to passages, or a LangChain retriever. It replaces the built-in search.

        Raises:
            InvalidInputError: `model`, `retriever` or a tool is of an unsupported type.
        """
        self.settings = settings or Settings()
        self.library = Library(self.settings)
        self.model = model
        self.retriever = retriever
        self.tools = tuple(tools)
        self.callbacks = tuple(callbacks)
        self._model = None if model is None else langchain.LangChainChat(model)
        self._retriever = None if retriever is None else Retriever(retriever)
        self._toolbox = Toolbox([calculator, *self.tools] if self.settings.tools else [])
        self._callbacks = build_callback_chain(self.callbacks, self.settings.keep_tool_calls)

    def with_settings(self, settings: Settings) -> Assistant:
        """Return an assistant with the same model, tools, callbacks and retriever, but with `settings`."""
        return Assistant(
            settings, model=self.model, tools=self.tools, callbacks=self.callbacks, retriever=self.retriever
        )

    def ask(
        self,
        question: str,
        *,
        conversation: str | None = None,
        user: str = DEFAULT_USER,
        where: Where | None = None,
        budget: Budget | int | None = None,
        persona: bool | None = None,
        listener: Listener | None = None,
        stop: threading.Event | None = None,
    ) -> Turn:
        """Answer `question` and store the turn.

        Args:
            conversation: The id of the conversation to continue. By default, a new one is created.
            where: A metadata filter. Only documents that match it are used.
            budget: Overrides the budget in the settings. A number overrides only its total.
            persona: Overrides the persona setting.
            listener: Called with each event of the turn as it occurs.
            stop: Set it to stop the turn.

        Raises:
            InvalidInputError: An argument is empty, too large or malformed.
            BudgetError: The rules and the question do not fit in the budget.
            ModelError: The answer call failed.
            Stopped: `stop` was set.
        """
        question = inputs.validate_question(question)
        conversation_id = inputs.validate_name(conversation or uuid.uuid4().hex[:12], "conversation id")
        caller = Caller(user=inputs.validate_name(user), conversation=conversation_id, where=where)
        settings = self._override_settings(budget, persona=self.settings.persona if persona is None else persona)
        deletion_sequence = self.library.database.get_deletion_sequence()

        def load_conversation(message: str) -> conversation_state.ConversationState:
            return self._open_conversation(caller, settings.collection).load_state(message, settings)

        with _conversation_locks_mutex:
            lock = _conversation_locks.setdefault((settings.home, caller.user, conversation_id), threading.Lock())
        with lock:
            state = _create_initial_state(question)
            return self._run_turn(state, caller, settings, load_conversation, deletion_sequence, listener, stop)

    def rehearse(
        self,
        question: str,
        *,
        history: Sequence[Mapping[str, str]] = (),
        user: str = DEFAULT_USER,
        where: Where | None = None,
        budget: Budget | int | None = None,
        guarded: bool = True,
        listener: Listener | None = None,
        stop: threading.Event | None = None,
        helper: ChatModel | None = None,
    ) -> Turn:
        """Answer `question` after `history`, without reading stored facts or storing anything.

        The other arguments and the exceptions are those of `ask`.

        Args:
            history: Earlier messages, each with a `role` and `content`. The user's facts are derived from them.
            guarded: If False, run the baseline for comparisons: no router, grounding, declining or enforcer.
            helper: A model for the helper calls, which replaces the one in the settings.
        """
        disabled_features = {} if guarded else dict.fromkeys(("memory", "recall", "validator", "persona"), False)
        question = inputs.validate_question(question)
        settings = self._override_settings(budget, **disabled_features)
        load_conversation = partial(conversation_state.build_from_turns, inputs.to_turns(history), settings=settings)
        caller = Caller(user=inputs.validate_name(user), where=where)
        deletion_sequence = self.library.database.get_deletion_sequence()
        state = _create_initial_state(question)
        return self._run_turn(
            state, caller, settings, load_conversation, deletion_sequence, listener, stop, guarded, helper
        )

    def stream(self, question: str, **options: Any) -> Iterator[Event | Turn]:
        """Run `ask`, or `rehearse` if `history` is given, and yield each event and then the turn.

        The turn runs to completion even if the iterator is not exhausted.
        """
        events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        future = run_in_thread(self._bind_turn(question, listener=events.put, **options))
        future.add_done_callback(lambda _: events.put(None))
        yield from iter(events.get, None)
        yield future.result()

    async def aask(self, question: str, **options: Any) -> Turn:
        """Run `ask`, or `rehearse` if `history` is given, without blocking the event loop. Cancelling stops it."""
        stop = options.get("stop") or threading.Event()
        options["stop"] = stop
        try:
            future = run_in_thread(self._bind_turn(question, **options), asyncio.get_running_loop())
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            stop.set()
            raise

    async def astream(self, question: str, **options: Any) -> AsyncIterator[Event | Turn]:
        """Like `stream`, without blocking the event loop."""
        loop = asyncio.get_running_loop()
        events = asyncio.Queue[Event | None]()

        def enqueue_event(event: Event | None) -> None:
            with suppress(RuntimeError):  # the turn must complete even if the loop has closed
                loop.call_soon_threadsafe(events.put_nowait, event)

        future = run_in_thread(self._bind_turn(question, listener=enqueue_event, **options), loop)
        future.add_done_callback(lambda _: enqueue_event(None))
        while (event := await events.get()) is not None:
            yield event
        yield future.result()

    def replan(self, turn: Turn, budget: Budget | int) -> Plan:
        """Plan the request of `turn` again for `budget`, with no search or model call.

        Raises:
            InvalidInputError: `budget` is invalid, or `turn` made no request.
            BudgetError: The rules and the question do not fit in `budget`.
        """
        budget = inputs.validate_budget(budget, self.settings)
        counter = load_counter(turn.receipt.tokenizer)
        candidates = self._load_candidates(turn, budget)
        return plan_request("preview", candidates, budget, counter, turn.margin, self._callbacks)

    def answer_again(
        self, turn: Turn, budget: Budget | int, *, listener: Listener | None = None, stop: threading.Event | None = None
    ) -> Turn:
        """Answer from the passages and history of `turn` within `budget`, as a new turn of its conversation.

        Raises:
            InvalidInputError: `budget` is invalid, or `turn` made no request or has been deleted.
            BudgetError: The rules and the question do not fit in `budget`.
        """
        deletion_sequence = self.library.database.get_deletion_sequence()
        self.require_stored(turn)
        settings = self._override_settings(
            budget, persona=turn.persona, memory=False, summary=False, collection=turn.collection
        )
        caller = _get_caller(turn)
        candidates = self._load_candidates(turn, settings.budget)
        if not self._retriever:
            is_visible = self._get_visible_collection(turn.collection, turn.where).shows
            passages = (
                passage for passage in candidates.passages if passage.id == LISTING_ID or is_visible(passage.source)
            )
            candidates = replace(candidates, passages=tuple(passages))
        history = History(turns=candidates.history, earlier_turns=candidates.earlier_turns)
        store = self._open_conversation(caller, turn.collection) if turn.conversation else None
        conversation = conversation_state.ConversationState(history=history, store=store)
        state = TurnState(
            message=RoutedMessage(text=candidates.question, route=turn.route),
            conversation=conversation,
            candidates=candidates,
            query_analysis=turn.analysis,
            tool_runs=turn.tool_runs,
        )
        return self._run_turn(state, caller, settings, lambda message: conversation, deletion_sequence, listener, stop)

    def require_stored(self, turn: Turn) -> None:
        """Raise InvalidInputError if `turn` was stored and has since been deleted, so that nothing copies it back."""
        if turn.conversation and self.conversations(turn.user).record(turn.id) is None:
            raise InvalidInputError(f'The conversation "{turn.conversation}" was deleted. Ask the question again.')

    def turns(self, conversation: str, *, user: str = DEFAULT_USER, last: int | None = None) -> list[Turn]:
        """Load the turns of `conversation`, or only the `last` newest ones, oldest first."""
        store = self.conversations(user)
        conversation = inputs.validate_name(conversation, "conversation id")
        records = map(store.record, store.turn_ids(conversation, last).values())
        return [load_turn(record) for record in records if record]

    def conversations(self, user: str = DEFAULT_USER) -> Conversations:
        """Return a user's stored conversations."""
        return Conversations(self.library.database, inputs.validate_name(user))

    def facts(self, user: str = DEFAULT_USER) -> Facts:
        """Return a user's stored facts."""
        return Facts(self.library.database, inputs.validate_name(user))

    def export_user(self, user: str) -> bytes:
        """Return everything that is stored about a user, as JSON."""
        return users.export_user(self.library.database, inputs.validate_name(user))

    def erase_user(self, user: str) -> users.Erasure:
        """Permanently delete a user's facts, conversations, saved cases and traces, and return the counts."""
        erased = users.erase_user(self.library.database, inputs.validate_name(user))
        return users.Erasure(**vars(erased), remaining=tracing.describe_remaining_traces(self.settings))

    def _bind_turn(self, question: str, **options: Any) -> Callable[[], Turn]:
        return partial(self.rehearse if "history" in options else self.ask, question, **options)

    def _override_settings(self, budget: Budget | int | None, **changes: object) -> Settings:
        return self.settings.model_copy(update={"budget": inputs.validate_budget(budget, self.settings), **changes})

    def _get_visible_collection(self, name: str | None, where: Where | None) -> Collection:
        """Return the collection filtered by `where`. A custom retriever applies the filter itself."""
        if self._retriever and where is not None:
            self._retriever.validate_filter(where)
        return self.library.collection(name).filtered(None if self._retriever else where)

    def _open_conversation(self, caller: Caller, collection: str | None) -> conversation_state.StoredConversation:
        assert caller.conversation
        return conversation_state.StoredConversation(
            conversations=self.conversations(caller.user),
            facts=self.facts(caller.user),
            name=caller.conversation,
            where=caller.where,
            collection=None if self._retriever else self._get_visible_collection(collection, caller.where),
        )

    def _load_candidates(self, turn: Turn, budget: Budget) -> Candidates:
        if turn.candidates is None:
            raise InvalidInputError("This question was declined without a request, so there is nothing to plan.")
        if turn.conversation is None:
            return turn.candidates
        store = self._open_conversation(
            _get_caller(turn), turn.collection if turn.collection in self.library.names() else None
        )
        return store.refresh_candidates(turn.candidates, turn.id, turn.position, budget.total)

    def _run_turn(
        self,
        state: TurnState,
        caller: Caller,
        settings: Settings,
        load_conversation: Callable[[str], conversation_state.ConversationState],
        deletion_sequence: int,
        listener: Listener | None,
        stop: threading.Event | None,
        guarded: bool = True,
        helper: ChatModel | None = None,
    ) -> Turn:
        from ragcore.agent.graph import run_graph  # LangGraph takes a second to import

        question = state.message.text
        is_trace_deleted = partial(self.library.database.is_trace_deleted, sequence=deletion_sequence)
        with spans.trace_failure(settings, question, caller, is_trace_deleted) as trace:
            collection = self._get_visible_collection(settings.collection, caller.where)
            collection_survey = survey(collection)
            client = self._create_model_client(settings, collection_survey, guarded)
            client = replace(
                client,
                helper_model=helper or client.helper_model,
                listener=listener or client.listener,
                stop_event=stop,
            )
            context = TurnContext(
                turn_id=trace.id,
                caller=caller,
                settings=settings,
                collection=collection,
                retriever=self._retriever,
                toolbox=self._toolbox,
                model_client=client,
                language=collection_survey.language,
                load_conversation=load_conversation,
                deletion_sequence=deletion_sequence,
            )
            trace.context = context
            if guarded:  # raise BudgetError before any call, even the router's, if no answer request could fit
                rules = prompts.build_answer_rules(
                    grounded=True, collection_rules=collection.profile().rules, persona=settings.persona
                )
                enforce_budget(Candidates(rules=rules, question=question), client.budget, client.counter)
            if not self._retriever:
                collection.prepare()
            state = run_graph(state, context)
        assert state.turn
        spans.export_turn(state.turn, settings, is_trace_deleted)
        if state.interruption:
            raise state.interruption
        return state.turn

    def _create_model_client(self, settings: Settings, collection_survey: Survey, guarded: bool) -> BudgetedModelClient:
        model: ChatModel
        helper = None
        if self._model:
            model = self._model
        elif get_provider_capabilities(settings.provider).is_remote:
            model = connect_model(settings)
            if settings.helper_model:
                helper = connect_model(settings.model_copy(update={"model": settings.helper_model}))
        else:
            model = LocalModel(persona=settings.persona, guarded=guarded)
        return BudgetedModelClient(
            provider=langchain.PROVIDER if self._model else settings.provider,
            model=model,
            helper_model=helper,
            budget=settings.budget,
            counter=_select_counter(settings, collection_survey),
            callbacks=self._callbacks,
            database=self.library.database,
            listener=lambda event: None,
            is_enforcing=guarded,
        )


def _create_initial_state(question: str) -> TurnState:
    return TurnState(message=RoutedMessage(text=hide_secrets(question), route=router.UNROUTED))


def _get_caller(turn: Turn) -> Caller:
    return Caller(user=turn.user, conversation=turn.conversation, where=turn.where)


def _select_counter(settings: Settings, collection_survey: Survey) -> TokenCounter:
    if settings.tokenizer != "auto":
        return load_counter(settings.tokenizer)
    try:
        return load_counter(collection_survey.tokenizer)
    except DownloadError:  # the default tokenizer wastes some of the budget, but still enforces it
        return load_counter(DEFAULT_TOKENIZER)
