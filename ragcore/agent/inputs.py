"""Validation and conversion of the assistant's arguments."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ragcore.budget.candidates import PastTurn
from ragcore.budget.limits import MAX_TOKENS, Budget
from ragcore.errors import InvalidInputError
from ragcore.settings import Settings
from ragcore.store.secrets import hide_secrets
from ragcore.text.encoding import replace_surrogates

MAX_QUESTION_CHARS = 50_000
MAX_NAME_CHARS = 200
DEFAULT_USER = "default"
# The dashboard's guided demo runs as this user, and erases the user on each run.
DEMO_USER = "guided-demo"


def validate_question(question: str) -> str:
    """Return `question` stripped, with NUL characters and lone surrogates replaced.

    Raises:
        InvalidInputError: It is blank or longer than `MAX_QUESTION_CHARS`.
    """
    sanitized = question.replace("\0", " ").encode(errors="replace").decode()
    return _validate_length(sanitized, "question", MAX_QUESTION_CHARS)


def validate_name(name: str, label: str = "user name") -> str:
    """Return a user name or conversation id, stripped. It is never sanitized, which could make it equal another.

    Args:
        label: What the error message calls the value.

    Raises:
        InvalidInputError: It is blank, longer than `MAX_NAME_CHARS`, or contains a NUL or a surrogate.
    """
    if "\0" in name or replace_surrogates(name) != name:
        raise InvalidInputError(f"The {label} has a character that is not text. Check its encoding.")
    return _validate_length(name, label, MAX_NAME_CHARS)


def validate_user(name: str) -> str:
    """Like `validate_name`, but also reject `DEMO_USER`, which only the dashboard may use."""
    name = validate_name(name)
    if name == DEMO_USER:
        raise InvalidInputError(f'The user "{name}" belongs to the guided demo, which erases it. Choose another name.')
    return name


def validate_budget(budget: Budget | int | None, settings: Settings) -> Budget:
    """Return the turn's budget. None selects the one in `settings`, and a number overrides only its total.

    Raises:
        InvalidInputError: The total is invalid, or exceeds `MAX_TOKENS` or the model's context window.
    """
    if not isinstance(budget, Budget):
        budget = settings.budget if budget is None else replace(settings.budget, total=budget)
    if budget.total > MAX_TOKENS:
        raise InvalidInputError(f"The budget is {budget.total:,} tokens and the limit is {MAX_TOKENS:,}. Lower it.")
    window = settings.context_window
    if window and budget.total + budget.answer_reserve > window:
        raise InvalidInputError(
            f"The budget ({budget.total:,}) and the answer reserve ({budget.answer_reserve:,}) exceed the "
            f"model's window of {window:,} tokens (RAGCORE_CONTEXT_WINDOW). Lower one of them."
        )
    return budget


def to_turns(messages: Sequence[Mapping[str, str]]) -> tuple[PastTurn, ...]:
    """Group `messages` into turns, ignoring any before the first user message.

    Raises:
        InvalidInputError: A message lacks the role "user" or "assistant", or string content.
    """
    # The user's texts and the assistant's texts of each turn.
    turns: list[tuple[list[str], list[str]]] = []
    for number, message in enumerate(messages, 1):
        role = message.get("role")
        content = message.get("content")
        if role not in ("user", "assistant") or not isinstance(content, str):
            raise InvalidInputError(f"History message {number} needs a role (user or assistant) and text content.")
        if role == "user":
            starts_turn = not turns or bool(turns[-1][1])
            if starts_turn:
                turns.append(([], []))
            turns[-1][0].append(content)
        elif turns:
            turns[-1][1].append(content)
    return tuple(
        PastTurn(id=str(index), user=hide_secrets("\n".join(questions)), assistant="\n".join(answers) or "(no answer)")
        for index, (questions, answers) in enumerate(turns)
    )


def to_messages(dialogue: Iterable[tuple[str, str, str]]) -> tuple[dict[str, str], ...]:
    """Convert (turn id, question, answer) rows to messages. Unlike turn records, the rows omit forgotten text."""
    return tuple(
        {"role": role, "content": content}
        for _, question, answer in dialogue
        for role, content in (("user", question), ("assistant", answer))
    )


def _validate_length(text: str, label: str, max_chars: int) -> str:
    if not text.strip():
        raise InvalidInputError(f"The {label} is empty. Give some text.")
    if len(text) > max_chars:
        raise InvalidInputError(f"The {label} has {len(text):,} characters and the limit is {max_chars:,}. Shorten it.")
    return text.strip()
