"""Which option to use, if any, and how far the figures can be trusted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ragcore.errors import InvalidInputError
from ragcore.formatting import counted
from ragcore.traffic.bill import Bill, dollars
from ragcore.traffic.options import Option
from ragcore.traffic.replay import Replay
from ragcore.traffic.risk import QUOTE_WORDS

DEFAULT_MAX_RISK = 0.02
# A smaller saving, or a smaller difference between two, is within the error of our model of the bill.
_WORTH = 0.02
# A few requests that cannot fit are named and set apart. A budget that refuses more is no candidate.
_REFUSED_SHARE = 0.02
_LARGE_GAP = 0.1
# Below this hit rate, the cache is the first thing to mend.
_WORKING_CACHE = 0.5
_NAMED = 3


@dataclass(frozen=True)
class Advice:
    """Some options, for someone who accepts that a share of replies is at risk."""

    replay: Replay
    bill: Bill
    # Of two that are as good, the earlier is preferred.
    options: Sequence[Option]
    max_risk: float = DEFAULT_MAX_RISK

    def __post_init__(self) -> None:
        if not 0 <= self.max_risk <= 1:
            raise InvalidInputError(f"The risk must be from 0 to 1, such as 0.02, not {self.max_risk:g}.")

    @cached_property
    def recommended(self) -> Option | None:
        """The cheapest option whose risk is measured and accepted."""
        return _cheapest(one for one in self._savers if one.is_measured and one.risk and one.risk.mean <= self.max_risk)

    @cached_property
    def best(self) -> Option | None:
        """The option to look at: the recommended one, or else the one that saves money at the least known risk."""
        measured = [one for one in self._savers if one.is_measured]
        least = min((len(one.outcome.losses) for one in measured), default=0) + _WORTH * self.replay.replies
        safest = (one for one in measured if len(one.outcome.losses) <= least)
        return self.recommended or _cheapest(safest) or _cheapest(self._savers)

    @property
    def finding(self) -> str:
        """The advice, in a sentence."""
        if not (best := self.best):
            if len(self.options) == 1 and (only := self.options[0]).saving < -_WORTH:
                return f"{only.title} would raise the input bill by {-only.saving:.0%}."
            saves = any(one.saving >= _WORTH for one in self.options)
            why = "too many requests cannot fit" if saves else "trimming would save nothing"
            if len(budgets := {one.budget for one in self.options}) == 1:
                return f"At {budgets.pop():,} tokens, {why}."
            return f"Leave this traffic as it is: {why}."
        claim = f"{best.title} would cut the input bill by {best.saving:.0%}"
        if self.recommended:
            return f"{claim}."
        if best.is_measured:
            return f"{claim}, but at more risk than you accept."
        return f"{claim}, but this log cannot show what that would lose."

    @property
    def details(self) -> list[str]:
        """What stands behind the finding."""
        said, bill = [], self.bill
        if best := self.best:
            said.append(f"Input would cost {dollars(best.cost)} in place of {dollars(bill.untrimmed_cost)}.")
            said.append(self.risk_of(best))
            bolder = _cheapest(one for one in self._savers if one.is_measured)
            if bolder and bolder.risk and bolder.saving > best.saving + _WORTH:
                said.append(f"{bolder.title} would save {bolder.saving:.0%}, with {bolder.risk.mean:.1%} at risk.")
        elif not any(one.outcome.trimmed or one.outcome.refused for one in self.options):
            said.append("No request would be trimmed.")
        elif any(one.saving < -_WORTH for one in self.options):
            said.append("After a trim, the provider's cache no longer serves what follows, which undoes the saving.")
        if (bill.hit_rate or 0) < _WORKING_CACHE and bill.miss_cost > _WORTH * bill.untrimmed_cost:
            gain = bill.miss_cost / bill.untrimmed_cost
            said.append(f"A prompt cache that works would save up to {gain:.0%}, and lose nothing.")
        return said

    def risk_of(self, option: Option) -> str:
        """Say what an option is known to lose."""
        outcome, replies = option.outcome, self.replay.replies
        if not outcome.trimmed:
            return "It trims no request."
        if not replies:
            return "The log has no replies, so the risk is unknown."
        if not (option.is_measured and option.risk):
            seen = f" At least {len(outcome.losses):,} used something that would be dropped." * bool(outcome.losses)
            return (
                "Too few replies took a name or a quotation from earlier on to measure the risk: "
                f"{outcome.checkable:,} in {counted(len(outcome.trimmed), 'trimmed request')}.{seen}"
            )
        if not outcome.losses:
            return f"None of {replies:,} replies is known to have used something that would be dropped."
        return (
            f"At least {len(outcome.losses):,} of {replies:,} replies ({option.risk.mean:.1%}) used something that "
            f"would be dropped; you accept {self.max_risk:.1%}."
        )

    def cautions(self, option: Option | None) -> list[str]:
        """Return reasons to trust the figures less, and what they leave out."""
        replay, bill, log, said = self.replay, self.bill, self.replay.log, []
        if option and (refused := option.outcome.refused):
            named = "; ".join(one.place for one in refused[:_NAMED]) + "; and more" * (len(refused) > _NAMED)
            said.append(
                f"{counted(len(refused), 'request')} cannot fit {option.budget:,} tokens and would be refused "
                f"({named}). Those are set apart, and priced as logged."
            )
        if option and option.outcome.trimmed and replay.has_dialogue:
            said.append(
                "What a person said earlier can matter without being quoted, as an allergy does. The risk does not "
                "see that, so check with your model before you adopt a budget."
            )
        if replay.recall_is_slow and not any(one.name == "recall" for one in self.options):
            said.append("Recall was not tried, since it takes minutes on conversations this long. Choose it to try it.")
        if log.failures:
            causes = ", ".join(f"{count:,} with {cause}" for cause, count in log.failures.most_common())
            said.append(
                f"{counted(log.failures.total(), 'request')} failed and went unbilled ({causes}). Those are set apart."
            )
        if trimmed := sum(one.was_trimmed for one in replay.requests):
            said.append(
                f"The proxy had already trimmed {counted(trimmed, 'request')}. A reply cannot use what was trimmed, "
                "so the risk is understated. To measure it, record without a budget."
            )
        if blank := sum(not one.request.end for one in replay.requests):
            said.append(
                f"The log has only the bill for {counted(blank, 'request')}. Have your tracer record messages too."
            )
        if unpriced := bill.unpriced:
            models = ", ".join(model or "a model with no name" for model in unpriced[:_NAMED])
            said.append(f"There is no listed price for {models}, so the dollars are only an example. Give your prices.")
        if bill.gap is not None and abs(bill.gap) > _LARGE_GAP:
            said.append(f"Our model of this log is {abs(bill.gap):.0%} from its bill, so the savings are rough.")
        if log.sampled_from:
            said.append(f"These figures are for a sample of {log.size:,} of the log's {log.sampled_from:,} requests.")
        return said + log.notes

    @property
    def basis(self) -> str:
        """Where the bill comes from, and how close our model is to it."""
        bill = self.bill
        if not bill.billed:
            cache = "a prompt cache that always works" if bill.rates.caching else "no prompt cache"
            return f"The log has no usage, so these are estimates, by our count and with {cache}."
        said = ["Tokens and dollars are the log's own." if bill.has_own_costs else "Tokens are the log's own."]
        if bill.estimated:
            said.append(f"We estimated the {counted(bill.estimated, 'request')} with no usage.")
        if bill.hit_rate is not None:
            said.append(
                f"The cache served {bill.hit_rate:.0%} of what was repeated, and misses cost {dollars(bill.miss_cost)}."
            )
        if bill.gap is not None:
            side = "above" if bill.gap > 0 else "below"
            said.append(f"Our model of the input cost is {abs(bill.gap):.1%} {side} the bill.")
        return " ".join(said)

    @property
    def method(self) -> list[str]:
        """How the figures were made."""
        prices = " ".join(
            f"{prices.description}." for prices in list(dict.fromkeys(self.bill.prices.values()))[:_NAMED]
        )
        batch = " A batch costs half." * any(one.request.batch for one in self.replay.requests)
        return [
            "Each request was fitted as the proxy would fit it, and no language model was called. Where the log has "
            "usage, our counts are scaled to it, and repeated tokens are cached as often as they were in the log. "
            "Output is taken to stay the same.",
            f"A reply is at risk when it used a name, such as an id or a path, or {QUOTE_WORDS} words in a row from "
            "a person or a tool, that the trimmed request lacks. What a reply paraphrased or inferred is not seen, so "
            "this is a lower bound. An agent may also fetch a dropped output again, which costs a step.",
            f"Prices: {prices}{batch}",
        ]

    @cached_property
    def _savers(self) -> list[Option]:
        allowed = max(1, _REFUSED_SHARE * len(self.replay.requests))
        return [one for one in self.options if one.saving >= _WORTH and len(one.outcome.refused) <= allowed]


def _cheapest(options: Iterable[Option]) -> Option | None:
    """Of the options that save about the most, return the one that loses least."""
    listed = list(options)
    most = max((one.saving for one in listed), default=0)
    close = (one for one in listed if one.saving > most - _WORTH / 2)
    return min(close, key=lambda one: len(one.outcome.losses), default=None)
