"""The guided demo: a real conversation, then some of its questions at smaller budgets, with a word on each step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import streamlit as st

from ragcore.agent.assistant import Assistant
from ragcore.agent.turn import Turn
from ragcore.budget.limits import Budget
from ragcore.budget.receipt import Receipt
from ragcore.settings import Settings
from ragcore.store.users import reset_user
from ragcore.ui import session
from ragcore.ui.chat import asking
from ragcore.ui.jobs import Job
from ragcore.ui.sidebar import rebalance

# The demo shows these at their defaults, whatever the sidebar says.
_FEATURES = ("memory", "recall", "summary", "stable_prefix", "persona", "packing", "few_shot_k", "tools")
# The second half of the conversation is asked at this budget, which it is sure to outgrow.
_LATER_BUDGET = 600
_BUDGET_STEP = 10
_RAISED_SHARE = 75


@dataclass(frozen=True)
class _Lesson:
    # {budget} is the turn's own, which is seldom where the slider stands.
    text: str
    # How plainly a receipt shows it; 0 if not at all.
    strength: Callable[[Receipt], float]


def _kept(kind: str, receipt: Receipt) -> float:
    return max((item.score or 0 for item in receipt.items if item.kind == kind and item.kept_tokens), default=0)


def _dropped(kind: str, receipt: Receipt) -> int:
    return sum(item.kind == kind and item.cause == "share" for item in receipt.items)


def _emergency(receipt: Receipt) -> bool:
    return any(trim.cause == "emergency" for trim in receipt.trims)


# In the order of the cascade.
_LESSONS = {
    "Examples": _Lesson(
        "There is room to spare, so the **few-shot examples** most like the question are sent in the blue System "
        "slice; the Request tab shows them. Drag **Token budget** to 300: they are the first to go.",
        lambda receipt: _kept("example", receipt) * (receipt.budget >= receipt.trimmed_below),
    ),
    "History": _Lesson(
        "The chat has outgrown this turn's budget of {budget:,}, so the **oldest turns** are dropped: see the trim "
        "log, and scroll up for those marked “left out”. Drag **Token budget** to 1,500 to bring them back.",
        lambda receipt: (
            _dropped("turn", receipt) * bool(receipt.zones["retrieval"] and not _dropped("sentence", receipt))
        ),
    ),
    "Recall": _Lesson(
        "The turn that answers this was dropped, but it is **recalled**, word for word, in the pale orange slice. "
        "Set **History cap** to 0 under Advanced settings, and the answer is lost until you clear it.",
        lambda receipt: _kept("recalled", receipt) * (not receipt.zones["retrieval"]),
    ),
    "Retrieval": _Lesson(
        "An earlier question again, on a smaller budget. History is down to its share, so the **lowest-scoring "
        "excerpts** go next. Drag **Token budget** to {budget:,}, "
        f"then **Retrieval share** to {_RAISED_SHARE}% to win some back.",
        lambda receipt: bool(_dropped("sentence", receipt) and not _emergency(receipt)) / receipt.budget,
    ),
    "Emergency": _Lesson(
        "The rules and the question are never cut and leave too little room, so zones go **below their shares**, and "
        "pinned facts last of all. Drag **Token budget** to 100: the request is refused, never sent too large.",
        _emergency,
    ),
}
# The demo opens on its point, which compares two turns.
_SAVING = "Saving"
_SAVING_TEXT = (
    "**The same answer from {after:,} tokens instead of {before:,}.** Turn {first} is asked again at a budget of "
    "{budget:,}, and the sentences that answer it stay. The buttons above show each kind of trimming."
)


def start(messages: Sequence[str]) -> None:
    """Play the demo afresh, under a user of its own."""
    session.begin_conversation(session.DEMO)
    features = {name: Settings.model_fields[name].default for name in _FEATURES}
    assistant = Assistant(session.settings().model_copy(update=features | {"budget": Budget()}))
    if not asking.under_way():
        asking.clear()
        reset_user(assistant.library.database, session.DEMO)
        asking.start(assistant, messages[0], partial(_play, assistant, messages))


def _play(assistant: Assistant, messages: Sequence[str], job: Job) -> list[Turn]:
    facts, turns = assistant.facts(session.DEMO), []
    for at, message in enumerate(messages):
        budget = _LATER_BUDGET if at >= len(messages) // 2 else None
        ask = partial(assistant.ask, message, conversation=session.DEMO, user=session.DEMO, budget=budget)
        turns.append(asking.answer(job, message, ask))
        for fact in facts.all():
            facts.pin(fact.id)
    # The budgets are found by planning, since they depend on the provider's margin and the length of its answers.
    turn = max(turns[len(turns) // 2 :], key=lambda turn: turn.receipt.zones["retrieval"])
    if turn.candidates:
        least = _BUDGET_STEP * (turn.receipt.minimum_budget // _BUDGET_STEP + 1)
        receipts = [assistant.replan(turn, total).receipt for total in range(turn.budget.total, least, -_BUDGET_STEP)]
        squeezed = max(
            filter(_LESSONS["Retrieval"].strength, receipts), key=partial(_won_back, assistant, turn), default=None
        )
        for receipt in filter(None, (squeezed, next(filter(_emergency, receipts), None))):
            turns.append(asking.answer(job, turn.question, partial(assistant.answer_again, turn, receipt.budget)))
    if cited := [turn for turn in turns[: len(messages)] if turn.citations]:
        again = partial(assistant.answer_again, cited[-1], _least_budget(assistant, cited[-1]))
        turns.append(asking.answer(job, cited[-1].question, again))
    return turns


def _least_budget(assistant: Assistant, turn: Turn) -> int:
    """Return the smallest budget at which a turn keeps its facts and all that it had of the passages that it cites."""

    def needs(total: int) -> list[object]:
        kept = assistant.replan(turn, total).kept
        return [kept.facts, *(passage for passage in kept.passages if passage.number in turn.citations)]

    least, wanted = _BUDGET_STEP * (turn.receipt.minimum_budget // _BUDGET_STEP + 1), needs(turn.budget.total)
    fitting = (total for total in range(least, turn.budget.total, _BUDGET_STEP) if needs(total) == wanted)
    return next(fitting, turn.budget.total)


def _won_back(assistant: Assistant, turn: Turn, receipt: Receipt) -> int:
    """Return the tokens of excerpts that raising the retrieval share adds at a receipt's budget."""
    shares = rebalance({**turn.budget.shares, "retrieval": _RAISED_SHARE}, "retrieval")
    raised = assistant.replan(turn, replace(turn.budget, total=receipt.budget, shares=shares)).receipt
    return raised.zones["retrieval"] - receipt.zones["retrieval"]


def lessons(turns: dict[int, Turn]) -> dict[str, int]:
    """Return the position of the turn that best shows each lesson, leaving out any that did not happen."""
    found = {} if _first_asked(turns) is None else {_SAVING: max(turns)}
    for name, lesson in _LESSONS.items():
        strengths = {at: lesson.strength(turn.receipt) for at, turn in turns.items() if at != found.get(_SAVING)}
        if any(strengths.values()):
            found[name] = max(strengths, key=strengths.__getitem__)
    return found


def _first_asked(turns: dict[int, Turn]) -> int | None:
    """Return the turn that the last one repeats in fewer tokens, if their answers agree."""
    last = turns[max(turns)]

    def agrees(turn: Turn) -> bool:
        same = turn.answer == last.answer if last.quoted else turn.citations == last.citations
        return same and turn.question == last.question and turn.receipt.total > last.receipt.total

    return next((at for at, turn in turns.items() if agrees(turn)), None)


def guide(turns: dict[int, Turn], position: int) -> None:
    """Offer the lessons, and say what to look at in the inspected turn."""
    found = lessons(turns)
    st.session_state.lesson = name = next((name for name, at in found.items() if at == position), None)
    with st.container(key="guide", gap="xxsmall"):
        st.segmented_control(
            "What to look at",
            found,
            key="lesson",
            width="stretch",
            label_visibility="collapsed",
            on_change=lambda: session.select(found.get(st.session_state.lesson, position)),
        )
        receipt, first = turns[position].receipt, _first_asked(turns)
        if name == _SAVING and first is not None:
            sizes = {"before": turns[first].receipt.total, "after": receipt.total, "budget": receipt.budget}
            st.markdown(_SAVING_TEXT.format(first=first + 1, **sizes))
        else:
            st.markdown(
                _LESSONS[name].text.format(budget=receipt.budget) if name else "Pick a step above to see it happen."
            )
