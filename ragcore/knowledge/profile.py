"""What a collection says about itself: its rules, suggested questions and few-shot examples."""

import hashlib
import json
import tomllib
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ragcore.errors import InvalidInputError
from ragcore.text.languages import LANGUAGE_NAMES


@dataclass(frozen=True, kw_only=True)
class CuratedExample:
    """A question with an answer in the style that the assistant should follow."""

    id: str
    user: str
    assistant: str
    tags: tuple[str, ...] = ()
    difficulty: str = "medium"


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The editable text that belongs to a collection rather than to the assistant."""

    description: str = ""
    rules: str = ""
    suggestions: tuple[str, ...] = ()
    examples: tuple[CuratedExample, ...] = ()
    comparison_question: str = ""
    demo_conversation: tuple[str, ...] = ()
    # A code such as "de". Empty means that it is detected from the documents.
    language: str = ""
    # Whom to ask when the documents do not answer, or when the user wants a person.
    contact: str = ""

    def __post_init__(self) -> None:
        if self.language and self.language not in LANGUAGE_NAMES:
            raise InvalidInputError(
                f'"{self.language}" is not a language that ragcore knows. Leave it empty to have it detected, '
                f"or choose one of: {', '.join(LANGUAGE_NAMES)}."
            )

    @property
    def version(self) -> str:
        """A short hash of the parts that reach a model."""
        sent = [self.description, self.rules, [(example.user, example.assistant) for example in self.examples]]
        return hashlib.sha256(json.dumps(sent).encode()).hexdigest()[:12]

    @classmethod
    def from_folder(cls, folder: Path) -> Profile:
        """Read a folder's collection.toml and examples.jsonl."""
        try:
            fields = tomllib.loads((folder / "collection.toml").read_text("utf-8-sig"))
            lines = (folder / "examples.jsonl").read_bytes().splitlines()
            text = json.dumps(fields | {"examples": [json.loads(line) for line in lines if line.strip()]})
        except (OSError, ValueError, TypeError) as error:
            raise InvalidInputError(
                f"collection.toml or examples.jsonl in {folder} cannot be read ({error}). Correct or remove it."
            ) from error
        return cls.from_json(text)

    @staticmethod
    def from_json(text: str) -> Profile:
        """Read and check what `to_json` wrote."""
        try:
            return _checker().validate_json(text)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InvalidInputError(
                f"The collection's profile is not valid ({'.'.join(map(str, fault['loc']))}: "
                f"{fault['msg']}). Correct that field and save again."
            ) from error

    def to_json(self) -> str:
        """Serialise the profile."""
        return json.dumps(asdict(self))


@cache
def _checker() -> TypeAdapter[Profile]:
    return TypeAdapter(Profile)
