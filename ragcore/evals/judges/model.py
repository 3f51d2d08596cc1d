"""A language model as the judge: asking it, and reading a verdict that may not be the bare JSON asked for."""

import asyncio
import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from typing import Any

from ragcore.budget.request import Request
from ragcore.errors import ModelError, RagcoreError
from ragcore.evals.judges.grades import Grades, Sample
from ragcore.formats.base import Response
from ragcore.messages import Message
from ragcore.models.chat import ChatModel
from ragcore.models.providers import DEFAULT_MODELS, connect_model
from ragcore.settings import Settings

# Thinking is paid for out of the same limit as the verdict.
_OUTPUT_TOKENS = 2048
_FORMAT = '\n\nReply with only a JSON object: a one-sentence "explanation", then "label", which is {labels}.'
_THINKING = re.compile(r"<think>.*?(?:</think>|$)", re.DOTALL)
_DOUBT = r"(?:\b(?:not|never|cannot|neither|whether|if|unclear|unsure|unable|partly|partially)\b|n['’]t\b)"


class ModelJudge:
    """Asks the provider's model about each metric in turn, several samples at a time."""

    def __init__(self, settings: Settings, *, faithfulness_only: bool = False) -> None:
        model = settings.judge_model or settings.model or DEFAULT_MODELS.get(settings.provider)
        self._settings = settings.replace(model=model)
        self._faithfulness_only = faithfulness_only
        self.name = f"{model or 'The served model'} (language model, through phoenix-evals)"
        self.calls_per_sample = 1 if faithfulness_only else 3
        if find_spec("phoenix") is None:
            raise _not_installed()

    def grade(self, samples: Sequence[Sample]) -> list[Grades]:
        """Return grades in the samples' order, or raise `QuotaError` when the provider's quota is spent."""
        if not samples:
            return []
        try:
            from ragcore.evals.judges.rubrics import Rubrics
        except ImportError as error:
            raise _not_installed() from error

        chat = connect_model(self._settings)
        rubrics = Rubrics(chat.name, partial(_ask, chat), faithfulness_only=self._faithfulness_only)
        # A thread of its own, since a notebook or a server already has a running loop.
        with ThreadPoolExecutor(1) as runner:
            return runner.submit(asyncio.run, rubrics.grade(samples, self._settings.judge_concurrency)).result()


def _not_installed() -> RagcoreError:
    return RagcoreError('Judging with a language model needs phoenix-evals. Run: pip install "arize-phoenix>=23.7,<24"')


def _ask(chat: ChatModel, prompt: str, schema: dict[str, Any]) -> dict[str, Any]:
    labels = schema["properties"]["label"]["enum"]
    message = Message.of("user", prompt + _FORMAT.format(labels=" or ".join(labels)))
    *_, reply = chat.stream(Request(messages=(message,), max_output_tokens=_OUTPUT_TOKENS, response_schema=schema))
    assert isinstance(reply, Response)
    label, explanation = read_verdict(reply, labels)
    return {"label": label, "explanation": explanation}


def read_verdict(reply: Response, labels: Sequence[str]) -> tuple[str, str]:
    """Return the label and its explanation, or raise `ModelError` rather than guess."""
    if reply.is_truncated:
        raise ModelError("The judge's reply was cut off at its output limit. Choose another judge model.")
    text = _THINKING.sub("", reply.text).strip()
    verdicts = {
        str(fields["label"]).strip().lower(): str(fields.get("explanation") or "")
        for fields in _objects(text)
        if "label" in fields
    }
    # A brace without a whole object is a broken verdict, in which a label's word proves nothing.
    if not verdicts and "{" not in text:
        verdicts = dict.fromkeys(_labels_in_prose(text, labels), text)
    if len(verdicts) != 1 or not verdicts.keys() <= set(labels):
        raise ModelError(f"The judge's reply has no clear verdict ({' or '.join(labels)}). Choose another judge model.")
    return verdicts.popitem()


def _objects(text: str) -> Iterator[dict[str, Any]]:
    for brace in re.finditer(r"\{", text):
        try:
            yield json.JSONDecoder(strict=False).raw_decode(text, brace.start())[0]
        except ValueError:
            continue


def _labels_in_prose(text: str, labels: Sequence[str]) -> list[str]:
    label = rf"\b({'|'.join(map(re.escape, labels))})\b"
    text = text.lower()
    if stated := re.findall(rf"\b(?:verdict|label)\b(?: is)?\W*{label}(?! or\b)", text):
        return stated
    return [] if re.search(rf"{_DOUBT}[^.,;:\n]*{label}", text) else re.findall(label, text)
