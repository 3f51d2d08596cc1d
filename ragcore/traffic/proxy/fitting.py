"""Holding the proxy's requests to its budget, without letting slow ones hold up the rest."""

import json
import threading
from collections import Counter
from contextlib import suppress

import anyio
from cachetools import LRUCache

from ragcore import formats
from ragcore.budget.pipeline import FittedContext
from ragcore.budget.policy import Policy
from ragcore.budget.request import Margin
from ragcore.errors import BudgetError, InvalidInputError, RagcoreError
from ragcore.fitting import fitter
from ragcore.formats.base import MALFORMED
from ragcore.messages import Media, Other, ToolResult
from ragcore.models.calibration import Observation
from ragcore.traffic.proxy.exchange import Exchange, Refusal, Trimming

# Past either of these, a large request is refused at once.
MAX_WAITING, MAX_WAITING_BYTES = 64, 64 * 2**20
_SMALL_BYTES = 16 * 2**10
# Recall embeds this many messages at a time. More than one batch is slow work.
_BATCH = 8
_REMEMBERED_RESPONSES, _REMEMBERED_MODELS, _REMEMBERED_BILLS = 50_000, 256, 100


class ProxyFitter:
    """Fits requests in three lanes: small ones, large ones, and those whose messages recall has yet to embed."""

    def __init__(self, budget: int, policy: Policy) -> None:
        self.budget, self._policy = budget, policy
        self._small, self._large, self._embedding = anyio.CapacityLimiter(2), anyio.CapacityLimiter(1), anyio.Lock()
        self._waiting: dict[Exchange, int] = {}
        self._seen: LRUCache[str, list[Observation]] = LRUCache(_REMEMBERED_MODELS)
        # The billed size of each response with its input, for a request that goes on from it.
        self._responses: LRUCache[str, int] = LRUCache(_REMEMBERED_RESPONSES)
        self._lock = threading.Lock()

    @property
    def waiting(self) -> int:
        """How many slow requests are being fitted, or wait to be."""
        return len(self._waiting)

    async def fit(self, exchange: Exchange) -> bytes | None:
        """Return the body to send on, or None if it goes as it came. Cancelling stops the work."""
        is_small = len(exchange.body) <= _SMALL_BYTES and not exchange.encoding
        lane = self._small if is_small else self._large
        try:
            if not is_small:
                self._admit(exchange)
            fitted = await anyio.to_thread.run_sync(self._fit, exchange, False, limiter=lane)
            if isinstance(fitted, list):
                self._admit(exchange)
                async with self._embedding:
                    await _embed(fitted)
                    fitted = await anyio.to_thread.run_sync(self._fit, exchange, True)
        except BudgetError as error:
            words = exchange.format.overflow(error.needed, error.allowed)
            raise Refusal(400, "context_length_exceeded", f"{words} This is the proxy's budget. {error}") from None
        except InvalidInputError as error:
            raise Refusal(400, "unreadable_request", f"The request cannot be fitted. {error}") from None
        except RagcoreError as error:
            raise Refusal(503, "proxy_unavailable", str(error)) from None
        finally:
            self._waiting.pop(exchange, None)
        assert not isinstance(fitted, list)
        return fitted

    def learn(self, exchange: Exchange) -> None:
        """Take what a reply's usage says of the model's own count, and of the response's size."""
        with suppress(*MALFORMED), self._lock:
            response, sent = exchange.format.read_response(exchange.response() or {}), exchange.trimming
            if not (response.usage and response.usage.input_tokens and sent):
                return
            self._responses[response.id] = response.usage.input_tokens + response.usage.output_tokens
            # A tool that the provider runs adds input of its own.
            ran_tools = any(isinstance(part, Other) and part.original for m in response.messages for part in m.parts)
            if sent.is_all_text and not ran_tools:
                seen = [*self._seen.get(exchange.model, ()), (sent.sent_size, response.usage.input_tokens)]
                self._seen[exchange.model] = seen[-_REMEMBERED_BILLS:]

    def _admit(self, exchange: Exchange) -> None:
        if exchange not in self._waiting and (
            self.waiting >= MAX_WAITING or sum(self._waiting.values()) + len(exchange.body) > MAX_WAITING_BYTES
        ):
            raise Refusal(503, "proxy_overloaded", f"{self.waiting} large requests are waiting. Try again shortly.")
        self._waiting[exchange] = len(exchange.body)

    def _fit(self, exchange: Exchange, may_embed: bool) -> bytes | list[str] | None:
        """Fit a request; or if that would be slow and may not be, return the texts to embed first."""
        body = exchange.request()
        prompt = formats.read({"model": exchange.model} | body, exchange.format)
        exchange.model = prompt.model
        with self._lock:
            seen = self._seen.get(prompt.model, ())
            earlier = self._responses.get(str(body.get("previous_response_id")))
        unseen = fitter.resolve_unseen_tokens(
            prompt, self.budget, earlier if prompt.unseen == ("previous_response_id",) else None
        )
        if unseen is None:
            raise Refusal(
                400,
                "unseen_input",
                f"`{prompt.unseen[-1]}` adds input whose size the proxy has not seen, so the request cannot be held to "
                "a budget. Send the whole conversation.",
            )
        conversation = fitter.group_request(prompt, self._policy, unseen_tokens=unseen)
        margin = fitter.estimate_margin(conversation, seen)
        request_fitter = fitter.Fitter(conversation, self.budget, margin)
        if not may_embed and request_fitter.needs_recall(len(prompt.messages)):
            from ragcore.recall import list_unembedded_texts  # it imports NumPy and the embedder

            if len(texts := list_unembedded_texts(conversation.steps)) > _BATCH:
                return texts
        fitted = request_fitter.fit()
        exchange.trimming = _trimming(fitted, margin, searches="web_search_options" in body)
        if not fitted.is_changed:
            return None
        return json.dumps(exchange.format.write(body, fitted.messages), separators=(",", ":")).encode()


async def _embed(texts: list[str]) -> None:
    from ragcore.models.local.similarity import embed_texts

    for at in range(0, len(texts), _BATCH):
        await anyio.to_thread.run_sync(embed_texts, texts[at : at + _BATCH])


def _trimming(fitted: FittedContext, margin: Margin, *, searches: bool) -> Trimming:
    fates = Counter(fitted.fates)
    return Trimming(
        tokens=fitted.conversation.tokens,
        sent_size=fitter.get_size(fitted.conversation, fitted.tokens, len(fitted.output)),
        margin=round(100 * margin.text_ratio),
        messages=len(fitted.fates),
        dropped=fates["dropped"] + fates["recalled"],
        cut=fates["cut"],
        recalled=fates["recalled"],
        is_all_text=not searches and _is_all_text(fitted),
    )


def _is_all_text(fitted: FittedContext) -> bool:
    parts = [part for message in fitted.messages for part in message.parts]
    parts += [inner for part in parts if isinstance(part, ToolResult) for inner in part.parts]
    return not fitted.conversation.request.unseen and not any(isinstance(part, Media) for part in parts)
