"""Asking the user's own model whether a trim changes what it does next."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import httpx

from ragcore.budget.request import count_message
from ragcore.errors import BudgetError, InvalidInputError, ModelError
from ragcore.formats.base import MALFORMED, Usage, dig
from ragcore.formatting import counted
from ragcore.intervals import estimate_rate
from ragcore.messages import Json, Message, ToolCall
from ragcore.models.pricing import choose_prices, get_listed_prices
from ragcore.network import is_loopback, without_credentials
from ragcore.progress import Progress, ignore_progress
from ragcore.traffic.bill import dollars
from ragcore.traffic.counting import Counted
from ragcore.traffic.logs.entries import decoded
from ragcore.traffic.logs.lines import opening
from ragcore.traffic.replay import Outcome, Replay
from ragcore.traffic.risk import WORD
from ragcore.traffic.spending import written_call

DEFAULT_SAMPLE = 20
_TIMEOUT_SECONDS = 600
# A reply may be twice as long as the logged one, and at least this long.
_LEAST_REPLY_TOKENS = 256
# The share of their words that two calls' arguments, or two answers, have in common if they agree.
_ALIKE = 0.5
_ROUTES = {"chat": "chat/completions", "responses": "responses", "anthropic": "messages"}


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """A server that speaks the log's format. Without a `model`, each request names its own."""

    url: str
    model: str = ""
    key: str = field(default="", repr=False)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A logged request to send twice."""

    counted: Counted
    whole: Sequence[Message]
    trimmed: Sequence[Message]
    # By the provider's count: both requests together, and the most that each reply may have.
    input_tokens: int
    reply_tokens: int


@dataclass
class Check:
    """Some trials, and for each that was answered whether the whole and the trimmed request agreed with the log."""

    endpoint: Endpoint
    trials: list[Trial]
    agreed: list[tuple[bool, bool]] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)

    @classmethod
    def plan(cls, replay: Replay, outcome: Outcome, endpoint: Endpoint, size: int = DEFAULT_SAMPLE) -> Check:
        """Choose trimmed requests at random. Nothing is sent yet."""
        if not endpoint.url.startswith(("http://", "https://")):
            raise InvalidInputError("Give the model's base URL, such as https://api.openai.com/v1.")
        if not (answered := [one for one in outcome.trimmed if one.request.reply]):
            raise InvalidInputError("No request with a logged reply is trimmed, so there is nothing to check.")
        trials = []
        for one in random.Random(0).sample(answered, min(size, len(answered))):
            fit, counter = replay.fit(one, outcome.policy, outcome.budget), one.history.conversation.counter
            assert not isinstance(fit, BudgetError)
            usage = one.request.usage
            reply = (
                usage.output_tokens if usage else sum(count_message(message, counter) for message in one.request.reply)
            )
            trial = Trial(
                counted=one,
                whole=one.history.messages[: one.request.end],
                trimmed=fit.messages,
                input_tokens=round(one.scaled(one.tokens) + one.scaled(fit.tokens)),
                reply_tokens=max(_LEAST_REPLY_TOKENS, 2 * reply),
            )
            trials.append(trial)
        return cls(endpoint, trials)

    @property
    def quote(self) -> str:
        """What sending would take."""
        models = [self._model(trial) for trial in self.trials]
        cost = 0.0
        for trial, model in zip(self.trials, models, strict=True):
            prices = choose_prices(model)
            write_tokens = trial.input_tokens if prices.cache_write_price else 0
            cost += prices.compute_cost(
                Usage(
                    input_tokens=trial.input_tokens,
                    cache_write_tokens=write_tokens,
                    output_tokens=2 * trial.reply_tokens,
                )
            )
        price = (
            f"about {dollars(cost)} at most" if all(map(get_listed_prices, models)) else "whatever your model charges"
        )
        return (
            f"This sends {counted(len(self.trials), 'request')} from the log, each whole and trimmed, to "
            f"{without_credentials(self.endpoint.url)}. That is {sum(one.input_tokens for one in self.trials):,} input "
            f"tokens and up to {2 * sum(one.reply_tokens for one in self.trials):,} of output, which costs {price}."
        )

    def run(self, progress: Progress = ignore_progress) -> None:
        """Send the trials. What has been answered is kept if this is stopped."""
        with httpx.Client(timeout=_TIMEOUT_SECONDS, trust_env=not is_loopback(self.endpoint.url)) as client:
            for done, trial in enumerate(self.trials):
                replies = []
                try:
                    for side, messages in enumerate((trial.whole, trial.trimmed)):
                        progress(2 * done + side, 2 * len(self.trials), f"Request {done + 1} of {len(self.trials)}")
                        replies.append(self._send(client, trial, messages))
                except _RefusedError as error:
                    self.failures[str(error)] += 1
                    continue
                whole, trimmed = (agrees(reply, trial.counted.request.reply) for reply in replies)
                self.agreed.append((whole, trimmed))

    def summary(self) -> dict[str, Any]:
        """Return how often each side agreed with the log, with 95% intervals."""
        sides = {name: estimate_rate(pair[at] for pair in self.agreed) for at, name in enumerate(("whole", "trimmed"))}
        rates = {
            name: rate and {"agreed": rate.mean, "low": rate.low, "high": rate.high} for name, rate in sides.items()
        }
        return {"requests": len(self.agreed), **rates, "failed": self.failures.total(), "findings": self.findings}

    @property
    def findings(self) -> list[str]:
        """The result, in sentences."""
        failed = [f"{counted(count, 'request')} got no answer: {why}" for why, count in self.failures.most_common(3)]
        whole, trimmed = (estimate_rate(pair[side] for pair in self.agreed) for side in (0, 1))
        if not (whole and trimmed):
            return ["No request was answered both whole and trimmed.", *failed]
        lost, gained = self.agreed.count((True, False)), self.agreed.count((False, True))
        # Only the requests on which the two sides differ say anything of the difference.
        worse = estimate_rate([1] * lost + [0] * gained)
        if worse and (worse.low > 0.5 or worse.high < 0.5):
            verdict = f"The trimmed requests agree {'less' if lost > gained else 'more'} often than chance explains."
        elif whole.high < 0.5:
            verdict = "This model seldom repeats the log even with the whole request, so the check says little."
        else:
            verdict = "This sample cannot tell the two apart, which does not show that they are the same."
        return [
            f"In {counted(len(self.agreed), 'request')}, the next action agreed with the log {whole.mean:.0%} of the "
            f"time when whole (95% interval: {whole.low:.0%} to {whole.high:.0%}), and {trimmed.mean:.0%} when trimmed "
            f"({trimmed.low:.0%} to {trimmed.high:.0%}).",
            f"Trimming lost the agreement in {lost:,} and gained it in {gained:,}. {verdict}",
            *failed,
        ]

    def _model(self, trial: Trial) -> str:
        return self.endpoint.model or trial.counted.request.model

    def _send(self, client: httpx.Client, trial: Trial, messages: Sequence[Message]) -> Sequence[Message]:
        stretch, shown = trial.counted.history.stretch, without_credentials(self.endpoint.url)
        route, body, headers = _request(stretch.format.NAME, self._model(trial), trial.reply_tokens, self.endpoint.key)
        written = stretch.format.write(stretch.body, messages)
        written = {name: _without_usage(value) for name, value in written.items() if name != "model"}
        try:
            response = client.post(f"{self.endpoint.url.rstrip('/')}/{route}", json=written | body, headers=headers)
            if response.status_code in (401, 403, 404):
                raise ModelError(
                    f"{shown} answered /{route} with status {response.status_code}. Check the address, the model's "
                    "name and the key."
                )
            if not response.is_success:
                said = str(dig(decoded(response.text), "error", "message") or "")
                raise _RefusedError(f"status {response.status_code}. {opening(said, 120)}")
            return stretch.format.read_response(response.json()).messages
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ModelError(f"{shown} cannot be reached ({type(error).__name__}). Check the address.") from None
        except MALFORMED:
            raise _RefusedError("the reply cannot be read.") from None


class _RefusedError(Exception):
    """The server turned down one request, and may take the next."""


def agrees(reply: Sequence[Message], logged: Sequence[Message]) -> bool:
    """Whether two replies call the same tools with much the same arguments, or both answer in much the same words."""
    (tools, words), (logged_tools, logged_words) = _action(reply), _action(logged)
    shared = 2 * len(words & logged_words)
    return tools == logged_tools and shared >= _ALIKE * (len(words) + len(logged_words))


def _action(reply: Sequence[Message]) -> tuple[set[str], set[str]]:
    calls: list[ToolCall] = [call for message in reply for call in message.tool_calls]
    calls = calls or [call for message in reply if (call := written_call(message))]
    # The names of the arguments are the same in any call of a tool.
    given = (list(a.values()) if isinstance(a := decoded(call.arguments), dict) else a for call in calls)
    said = " ".join(map(str, given)) if calls else " ".join(message.content for message in reply)
    return {call.name for call in calls}, set(WORD.findall(said.casefold()))


def _request(format: str, model: str, limit: int, key: str) -> tuple[str, Json, dict[str, str]]:
    """Return a format's route, the fields that a log does not keep, and the headers."""
    if format == "gemini":
        route = f"models/{quote(model.removeprefix('models/'), safe='')}:generateContent"
        return route, {"generationConfig": {"maxOutputTokens": limit}}, {"x-goog-api-key": key}
    if format == "anthropic":
        headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
        return _ROUTES[format], {"model": model, "max_tokens": limit}, headers
    fields = {"max_output_tokens": limit, "store": False} if format == "responses" else {"max_completion_tokens": limit}
    return _ROUTES[format], {"model": model, **fields}, {"Authorization": f"Bearer {key}"} if key else {}


def _without_usage(value: Any) -> Any:
    """A log's messages may carry their usage, which a provider would refuse."""
    if not isinstance(value, list):
        return value
    return [{name: v for name, v in one.items() if name != "usage"} if isinstance(one, dict) else one for one in value]
