"""Stage 4: fill each zone with its best-scoring items: examples, sentences, facts and recalled messages."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from ragcore.budget import templates
from ragcore.budget.candidates import Example, Fact, Passage, RecalledMessage, Sentence
from ragcore.budget.receipt import ItemKind, get_sentence_id
from ragcore.budget.tokens import TokenCounter
from ragcore.budget.truncation import truncate_sentence
from ragcore.errors import InvalidInputError

SOURCE_TAGS_ID = "heading:sources"
EARLIER_TAGS_ID = "heading:earlier"


@dataclass(frozen=True, kw_only=True)
class ScoredItems:
    """What competes for a request by its score. Search and recall have scored it before the pipeline runs."""

    examples: tuple[Example, ...] = ()
    passages: tuple[Passage, ...] = ()
    facts: tuple[Fact, ...] = ()
    recalled: tuple[RecalledMessage, ...] = ()
    summary: str = ""
    # By the id of a recalled message, the index of the message that it is from, if the conversation holds it.
    recalled_indexes: Mapping[str, int] = field(default_factory=dict)
    # The index of the first message that the summary covers, if the conversation holds it.
    summary_index: int | None = None


NO_ITEMS = ScoredItems()


@dataclass(kw_only=True, slots=True, eq=False)
class Unit:
    """What packing keeps or drops: an item, or a heading that some items need."""

    id: str
    zone: str
    kind: ItemKind
    text: str
    tokens: int
    score: float | None = None
    # These come with it, such as its label and its lead-in.
    dependencies: tuple[Unit, ...] = ()
    # For a recalled message or the summary, the message that makes it needless by being kept.
    message_index: int | None = None
    turn: int | None = None
    sentence: Sentence | None = None
    is_truncatable: bool = False


class UnitQueues:
    """The units of some items, in a queue for each zone, best first."""

    def __init__(self, items: ScoredItems, counter: TokenCounter, relevance_floor: float) -> None:
        """Raises InvalidInputError if two items have the same id."""
        self.items = items
        self.counter = counter
        self.units: dict[str, Unit] = {}
        self.by_zone = {
            "system": self._add_examples(),
            "retrieval": [unit for unit in self._add_sentences() if (unit.score or 0) >= relevance_floor],
            "memory": self._add_facts(),
            "history": self._add_recalled(),
        }

    def count_pinned_facts(self, kept_units: Mapping[str, Unit]) -> int:
        """Return the size of the pinned facts among `kept_units`, with their heading."""
        pinned = (kept_units.get(f"fact:{fact.id}") for fact in self.items.facts if fact.pinned)
        units = {member for unit in pinned if unit for member in (unit, *unit.dependencies)}
        return sum(unit.tokens for unit in units)

    def _add_unit(self, id: str, zone: str, kind: ItemKind, text: str, score: float | None = None) -> Unit:
        if id in self.units:
            raise InvalidInputError(f"Two candidates are both called {id}. Give each its own id.")
        unit = Unit(id=id, zone=zone, kind=kind, text=text, tokens=self.counter.count(text), score=score)
        self.units[id] = unit
        return unit

    def _add_examples(self) -> list[Unit]:
        heading = self._add_unit("heading:examples", "system", "framing", templates.EXAMPLES_HEADING)
        units = []
        for example in self.items.examples:
            text = templates.render_example(example)
            units.append(self._add_unit(f"example:{example.id}", "system", "example", text, example.score))
            units[-1].dependencies = (heading,)
        return _sort_by_score(units)

    def _add_sentences(self) -> list[Unit]:
        tags = self._add_unit(SOURCE_TAGS_ID, "retrieval", "framing", templates.wrap_in_tags(templates.SOURCES_TAG))
        all_units = []
        for passage in self.items.passages:
            label = self._add_unit(f"label:{passage.id}", "retrieval", "framing", templates.render_label(passage))
            units = [
                self._add_unit(
                    get_sentence_id(passage.id, index),
                    "retrieval",
                    "sentence",
                    templates.render_sentence(sentence),
                    sentence.score,
                )
                for index, sentence in enumerate(passage.sentences)
            ]
            for index, unit in enumerate(units):
                unit.sentence = passage.sentences[index]
                unit.dependencies = (label, tags, *(units[needed] for needed in _resolve_needs(passage, index)))
            all_units += units
        queue = _sort_by_score(all_units)
        # The best sentence, and a code block that it introduces, are truncated rather than lost.
        for unit in queue:
            unit.is_truncatable = unit is queue[0] or bool(
                unit.sentence and unit.sentence.code and queue[0] in unit.dependencies
            )
        return queue

    def _add_facts(self) -> list[Unit]:
        heading = self._add_unit("heading:facts", "memory", "framing", templates.FACTS_HEADING)
        pinned: list[Unit] = []
        unpinned: list[Unit] = []
        for fact in self.items.facts:
            unit = self._add_unit(f"fact:{fact.id}", "memory", "fact", templates.render_fact(fact), fact.score)
            unit.dependencies = (heading,)
            (pinned if fact.pinned else unpinned).append(unit)
        return _sort_by_score(pinned) + _sort_by_score(unpinned)

    def _add_recalled(self) -> list[Unit]:
        items = self.items
        tags = self._add_unit(EARLIER_TAGS_ID, "history", "framing", templates.wrap_in_tags(templates.EARLIER_TAG))
        units = []
        for message in items.recalled:
            # Most tokenizers merge a line break with the punctuation before it, so count it at the line's end.
            line = templates.render_recalled(message).removeprefix("\n") + "\n"
            unit = self._add_unit(f"recalled:{message.id}", "history", "recalled", line, message.score)
            unit.turn, unit.message_index = message.turn, items.recalled_indexes.get(message.id)
            units.append(unit)
        queue = _sort_by_score(units)
        if items.summary:
            queue.insert(0, self._add_unit("summary", "history", "summary", templates.render_summary(items.summary)))
            queue[0].message_index = items.summary_index
        for unit in queue:
            unit.dependencies = (tags,)
        return queue


@dataclass(frozen=True)
class PackedItems:
    """The units that a request holds, by id. A truncated unit is a copy of its original."""

    queues: UnitQueues
    units: Mapping[str, Unit] = field(default_factory=dict)

    def count_zones(self) -> Counter[str]:
        """Return the sum of the units' sizes in each zone."""
        tokens: Counter[str] = Counter()
        for unit in self.units.values():
            tokens[unit.zone] += unit.tokens
        return tokens

    def pack_zone(self, zone: str, max_tokens: int, kept_message_indexes: Collection[int] = ()) -> Self:
        """Return these units plus the best of `zone` that fit in `max_tokens`, each with its dependencies."""
        units = dict(self.units)
        for unit in self.queues.by_zone[zone]:
            if unit.id in units or unit.message_index in kept_message_indexes:
                continue
            missing = [dependency for dependency in unit.dependencies if units.get(dependency.id) is not dependency]
            if any(dependency.id in units for dependency in missing):  # it was truncated
                continue
            available_tokens = max_tokens - sum(dependency.tokens for dependency in missing)
            if fitted := unit if unit.tokens <= available_tokens else self._truncate_unit(unit, available_tokens):
                units.update({member.id: member for member in (fitted, *missing)})
                max_tokens = available_tokens - fitted.tokens
        return replace(self, units=units)

    def to_items(self) -> ScoredItems:
        """Return the items that the units stand for, truncated where they were."""
        items, units = self.queues.items, self.units
        return replace(
            items,
            examples=tuple(example for example in items.examples if f"example:{example.id}" in units),
            passages=tuple(self._select_sentences(p) for p in items.passages if f"label:{p.id}" in units),
            facts=tuple(fact for fact in items.facts if f"fact:{fact.id}" in units),
            recalled=tuple(message for message in items.recalled if f"recalled:{message.id}" in units),
            summary=items.summary if "summary" in units else "",
        )

    def _truncate_unit(self, unit: Unit, max_tokens: int) -> Unit | None:
        counter = self.queues.counter
        if not (
            unit.is_truncatable
            and unit.sentence
            and (sentence := truncate_sentence(unit.sentence, max_tokens, counter))
        ):
            return None
        return replace(unit, sentence=sentence, tokens=counter.count(templates.render_sentence(sentence)))

    def _select_sentences(self, passage: Passage) -> Passage:
        units = ((index, self.units.get(get_sentence_id(passage.id, index))) for index in range(len(passage.sentences)))
        sentences = {index: unit.sentence for index, unit in units if unit and unit.sentence}
        new_indexes = {old: new for new, old in enumerate(sentences)}
        renumbered = (
            replace(sentence, needs=tuple(new_indexes[index] for index in sentence.needs if index in new_indexes))
            if sentence.needs
            else sentence
            for sentence in sentences.values()
        )
        return replace(passage, sentences=tuple(renumbered))


def _sort_by_score(units: Iterable[Unit]) -> list[Unit]:
    return sorted(units, key=lambda unit: -(unit.score or 0))


def _resolve_needs(passage: Passage, index: int) -> Sequence[int]:
    """Follow a sentence's needs transitively, as from a nested list item to its parent's lead-in."""
    indexes = [index]
    for current in indexes:
        # A callback that removed sentences may have left an index that no longer exists.
        needs = passage.sentences[current].needs
        indexes += {needed for needed in needs if needed not in indexes and 0 <= needed < len(passage.sentences)}
    return indexes[1:]
