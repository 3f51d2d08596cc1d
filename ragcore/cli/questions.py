"""`ragcore ask` and `ragcore chat`."""

import json
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ragcore.cli.common import CollectionOption, aside, complain, load_settings, note, prepare, report_lost_traces, say
from ragcore.errors import RagcoreError

if TYPE_CHECKING:
    from ragcore.agent.assistant import Assistant

Conversation = Annotated[str | None, typer.Option(metavar="ID", help="The conversation to continue or start.")]
User = Annotated[str, typer.Option(metavar="NAME", help="Whose conversations and memory to use.")]
Total = Annotated[int | None, typer.Option(metavar="N", min=1, help="The most tokens that a request may have.")]
Persona = Annotated[bool | None, typer.Option("--persona/--no-persona", help="Answer as a senior support engineer.")]
Filters = Annotated[
    list[str] | None,
    typer.Option(metavar="FIELD=VALUE", help="Use only documents with this metadata. Repeat it, or give JSON."),
]


def ask(
    question: Annotated[str, typer.Argument(metavar="QUESTION", help="What to ask.")],
    conversation: Conversation = None,
    user: User = "default",
    budget: Total = None,
    persona: Persona = None,
    collection: CollectionOption = None,
    where: Filters = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the turn and its receipt as one object.")] = False,
) -> None:
    """Answer one question, with its sources and what it cost."""
    from ragcore.agent.records import summarize_turn
    from ragcore.cli.transcript import Transcript, announce_wait

    options = _options(conversation, user, budget, where)
    assistant = _assistant(persona=persona, collection=collection)
    transcript = Transcript()
    listener = announce_wait if as_json else transcript
    with transcript:
        turn = assistant.ask(question, listener=listener, **options)
    if as_json:
        print(json.dumps(summarize_turn(turn)))
    else:
        transcript.conclude(turn)
    report_lost_traces(assistant.settings)


def chat(
    keep_tool_calls: Annotated[
        int | None,
        typer.Option("--keep-tool-calls", "-n", metavar="N", min=1, help="Keep only the N newest tool exchanges."),
    ] = None,
    conversation: Conversation = None,
    user: User = "default",
    budget: Total = None,
    persona: Persona = None,
    collection: CollectionOption = None,
    where: Filters = None,
) -> None:
    """Chat in the terminal, showing tool calls and trims."""
    from ragcore.cli.transcript import Transcript

    conversation = conversation or uuid.uuid4().hex[:12]
    options = _options(conversation, user, budget, where)
    assistant = _assistant(persona=persona, collection=collection, keep_tool_calls=keep_tool_calls)
    aside(f'Conversation {conversation}, on the collection "{assistant.library.collection().name}". Type exit to end.')
    for question in _questions():
        try:
            with Transcript() as transcript:
                turn = assistant.ask(question, listener=transcript, **options)
            transcript.conclude(turn, trims=True)
        except RagcoreError as error:
            complain(error)
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
            note("Stopped.")
    report_lost_traces(assistant.settings)


def _options(conversation: str | None, user: str, budget: int | None, where: list[str] | None) -> dict[str, Any]:
    from ragcore.agent.inputs import validate_user
    from ragcore.knowledge.filters import parse

    return {"conversation": conversation, "user": validate_user(user), "budget": budget, "where": parse(where or ())}


def _assistant(**overrides: Any) -> Assistant:
    from ragcore.agent.assistant import Assistant

    assistant = Assistant(load_settings(**overrides))
    prepare(assistant.settings, assistant.library.collection())
    return assistant


def _questions() -> Iterator[str]:
    typed = sys.stdin.isatty()
    if typed:
        with suppress(ImportError):
            import readline  # noqa: F401 (gives `input` editing and history)
    with suppress(EOFError):
        while (line := input("\n> " if typed else "").strip()).lower() not in ("exit", "quit"):
            if line:
                if not typed:
                    say(f"\n> {line}")
                yield line
