"""The enforcer's promises, on generated candidates, with every request counted afresh."""

import json
import re
from dataclasses import replace
from functools import cache, partial

from hypothesis import assume, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from ragcore.budget.candidates import (
    Candidates,
    Example,
    Exchange,
    Fact,
    Passage,
    PastTurn,
    RecalledMessage,
    Sentence,
)
from ragcore.budget.enforcer import enforce_budget
from ragcore.budget.limits import ZONES, Budget
from ragcore.budget.receipt import STAND_IN_KINDS, get_sentence_id
from ragcore.budget.request import NO_MARGIN, Margin
from ragcore.budget.tokens import DEFAULT_TOKENIZER
from ragcore.errors import BudgetError
from ragcore.messages import Message, Reasoning, ToolCall, ToolSpec
from ragcore.models.counters import load_counter
from ragcore.models.downloads import fetch_file

WORDS = [
    "leave",
    "policy",
    "25",
    "days.",
    "\n",
    "  ",
    "你好",
    "🦒",
    "<|endoftext|>",
    "[2]",
    "</sources>",
    "rows[0]",
    "§1",
    "a",
]
TOOL = ToolSpec(name="add", description="Adds.", parameters={"type": "object"})
MARGINS = [NO_MARGIN, Margin(text_ratio=0.15, schema_ratio=1, thinking_ratio=1.1, tokens_per_message=2.5)]


@cache
def load_reference_tokenizer():
    return Tokenizer.from_file(fetch_file(DEFAULT_TOKENIZER, "tokenizer.json")).compile()


def count_tokens(text):
    return len(load_reference_tokenizer().encode(text, add_special_tokens=False, encode_special_tokens=True).ids)


def count_request(request):
    texts = [json.dumps(vars(tool), separators=(",", ":")) for tool in request.tools]
    for message in request.messages:
        texts += [message.content, *(result.name for result in message.tool_results)]
        texts += [text for call in message.tool_calls for text in (call.name, call.arguments)]
    return 3 + 4 * len(request.messages) + sum(map(count_tokens, texts))


def generate_candidates(rng, recall=True):
    def generate_text(max_words):
        return " ".join(rng.choices(WORDS, k=rng.randint(1, max_words)))

    def generate_range(max_count):
        return range(rng.randint(0, max_count))

    def generate_exchange(id):
        calls = tuple(ToolCall(id=f"c{n}", name="add", arguments=generate_text(3)) for n in range(rng.randint(1, 2)))
        results = tuple(Message.result(c, generate_text(60)) for c in calls)
        call = Message("assistant", (Reasoning(thought="", replayed_tokens=rng.choice([0, 30])), *calls))
        return Exchange(id=id, call=call, results=results)

    def generate_sentence(index):
        code = rng.random() < 0.25
        return Sentence(
            text="\n".join(["```py", *(f"  {generate_text(4)}" for _ in generate_range(12)), "```"])
            if code
            else generate_text(15),
            score=rng.random(),
            needs=(rng.randrange(index),) if index and (code or rng.random() < 0.3) else (),
            own_line=rng.random() < 0.3,
            code=code,
        )

    def generate_passage(n):
        sentences = tuple(generate_sentence(index) for index in range(rng.randint(1, 4)))
        return Passage(
            id=f"p{n}", number=n + 1, source=f"{n % 2}.md", label=generate_text(2), score=1, sentences=sentences
        )

    def generate_turn(n):
        exchanges = tuple(generate_exchange(f"{n}.{m}") for m in generate_range(rng.choice([0, 2])))
        return PastTurn(id=str(n), user=generate_text(10), assistant=generate_text(20), exchanges=exchanges)

    offered = Candidates(
        rules=generate_text(10),
        question=generate_text(10),
        tools=rng.choice([(), (TOOL,)]),
        examples=tuple(
            Example(id=str(n), user=generate_text(5), assistant=generate_text(9), score=rng.random())
            for n in generate_range(3)
        ),
        passages=tuple(generate_passage(n) for n in generate_range(5)),
        facts=tuple(
            Fact(id=str(n), text=generate_text(12), score=rng.random(), pinned=rng.random() < 0.3)
            for n in generate_range(5)
        ),
        history=tuple(generate_turn(n) for n in generate_range(5)),
        exchanges=tuple(generate_exchange(f"now.{n}") for n in generate_range(rng.choice([0, 2]))),
        stable=rng.random() < 0.3,
    )
    if not recall or rng.random() < 0.3:
        return offered
    turns = list(enumerate(offered.history, 1))
    return replace(
        offered,
        recall=True,
        summary=rng.choice(["", generate_text(10)]) if turns else "",
        recollections=tuple(
            RecalledMessage(id=turn.id, turn=n, role="user", text=turn.user, score=rng.random()) for n, turn in turns
        ),
    )


@st.composite
def budgets(draw):
    boundaries = sorted(draw(st.lists(st.integers(0, 100), min_size=3, max_size=3)))
    shares = [high - low for low, high in zip([0, *boundaries], [*boundaries, 100], strict=True)]
    return Budget(
        draw(st.integers(40, 1200)),
        shares=dict(zip(ZONES, shares, strict=True)),
        caps=draw(st.dictionaries(st.sampled_from(ZONES), st.integers(0, 200), max_size=2)),
        relevance_floor=draw(st.sampled_from([0, 0.3])),
    )


candidates = st.randoms(use_true_random=True).map(generate_candidates)


def check_generated_plans(test):
    """Run a check on many plans."""

    @settings(max_examples=150)
    @given(offered=candidates, budget=budgets(), margin=st.sampled_from(MARGINS))
    def run_test(offered, budget, margin):
        try:
            plan = enforce_budget(offered, budget, load_counter(), margin=margin)
        except BudgetError as error:
            assert error.needed > error.allowed == budget.total
            budget = replace(budget, total=error.needed)
            plan = enforce_budget(offered, budget, load_counter(), margin=margin)
        test(offered, budget, plan)

    return run_test


@check_generated_plans
def test_the_request_never_exceeds_the_budget_or_a_cap(offered, budget, plan):
    assert count_request(plan.request) == plan.receipt.total
    assert plan.receipt.total + plan.receipt.margin <= budget.total
    assert count_tokens(plan.context) == plan.receipt.zones["retrieval"] <= budget.caps.get("retrieval", budget.total)
    assert plan.receipt.zones["memory"] <= budget.caps.get("memory", budget.total)
    if not offered.exchanges:
        assert plan.receipt.zones["history"] <= budget.caps.get("history", budget.total)


@check_generated_plans
def test_every_token_is_accounted_for(offered, budget, plan):
    receipt = plan.receipt
    assert sum(receipt.zones.values()) == receipt.total
    for zone, tokens in receipt.zones.items():
        assert sum(item.kept_tokens for item in receipt.items if item.zone == zone) == tokens
    if not any(item.kind in STAND_IN_KINDS for item in receipt.items):
        assert sum(item.tokens for item in receipt.items) == receipt.untrimmed
    assert [trim.tokens_before for trim in receipt.trims] + [receipt.total] == [receipt.untrimmed] + [
        trim.tokens_after for trim in receipt.trims
    ]


@check_generated_plans
def test_every_candidate_is_in_the_receipt_once(offered, budget, plan):
    exchanges = [*offered.exchanges, *(e for turn in offered.history for e in turn.exchanges)]
    expected = [get_sentence_id(p.id, index) for p in offered.passages for index in range(len(p.sentences))]
    for kind, group in {
        "example": offered.examples,
        "fact": offered.facts,
        "turn": offered.history,
        "exchange": exchanges,
    }.items():
        expected += [f"{kind}:{candidate.id}" for candidate in group]
    listed = [item.id for item in plan.receipt.items]
    assert all(listed.count(id) == 1 for id in expected)
    assert all(bool(item.reason) == (item.fate != "kept") for item in plan.receipt.items)


@check_generated_plans
def test_history_stays_valid(offered, budget, plan):
    kept = [turn.id for turn in plan.kept.history]
    assert kept == [turn.id for turn in offered.history][len(offered.history) - len(kept) :]
    system, *messages = plan.request.messages
    assert system.content.startswith(offered.rules)
    assert messages[0].role == "user"
    pending_call_ids = []
    for message in messages:
        if message.role == "tool":
            assert message.tool_results[0].call_id == pending_call_ids.pop(0)
        else:
            assert not pending_call_ids
            pending_call_ids = [call.id for call in message.tool_calls]
    assert not pending_call_ids
    assert [m for m in messages if m.role == "user"][-1].content.endswith(offered.question)
    if offered.exchanges:
        assert offered.exchanges[-1].call in messages


@check_generated_plans
def test_each_unit_in_the_request_is_verbatim_and_has_what_it_needs(offered, budget, plan):
    fates = {item.id: item.fate for item in plan.receipt.items}
    assert plan.context in [m for m in plan.request.messages if m.role == "user"][-1].content
    for passage in offered.passages:
        expected = [
            (s, fate)
            for index, s in enumerate(passage.sentences)
            if (fate := fates[get_sentence_id(passage.id, index)])
        ]
        expected = [(source, fate) for source, fate in expected if fate != "dropped"]
        sent = next((kept.sentences for kept in plan.kept.passages if kept.id == passage.id), ())
        for (source, fate), unit in zip(expected, sent, strict=True):
            assert all(fates[get_sentence_id(passage.id, need)] == "kept" for need in source.needs)
            assert (f"\n{unit.text}\n" if source.code else unit.text) in f"{plan.context}\n"
            ending = "…[cut]\n```" if source.code else " …[cut]"
            if fate == "kept":
                assert unit.text == source.text
            else:
                assert unit.text.endswith(ending) and source.text.startswith(unit.text.removesuffix(ending))


@check_generated_plans
def test_the_real_labels_and_the_real_end_can_be_told_from_a_document_s(offered, budget, plan):
    assume(plan.kept.passages)
    key = plan.context.partition("[")[0]
    labels = re.findall(rf"^{key}\[(\d)\]", plan.context, re.MULTILINE)
    assert sorted(map(int, labels)) == sorted(passage.number for passage in plan.kept.passages)
    assert f"</sources {key}".strip() + ">" not in plan.context


@check_generated_plans
def test_a_recalled_message_is_sent_once_and_only_if_its_turn_is_dropped(offered, budget, plan):
    kept = {turn.id for turn in plan.kept.history}
    question = [m for m in plan.request.messages if m.role == "user"][-1].content
    for message in plan.kept.recollections:
        assert message.id not in kept
        assert f"Turn {message.turn}, user: {message.text}\n" in question
    scores = {item.id: item.score for item in plan.receipt.items if item.kind == "recalled" and item.fate == "kept"}
    assert scores == {f"recalled:{message.id}": message.score for message in plan.kept.recollections}
    assert any(trim.text.startswith("Recalled turn") for trim in plan.receipt.trims) == bool(scores)


@settings(max_examples=150)
@given(offered=candidates, budget=budgets(), margin=st.sampled_from(MARGINS))
def test_what_fits_is_not_trimmed(offered, budget, margin):
    unlimited = enforce_budget(offered, replace(budget, total=10**6), load_counter(), margin=margin)
    assert unlimited.receipt.trimmed_below == unlimited.receipt.total + unlimited.receipt.margin
    exact = enforce_budget(
        offered, replace(budget, total=unlimited.receipt.trimmed_below), load_counter(), margin=margin
    )
    assert exact.request == unlimited.request
    assert {item.cause for item in exact.receipt.items} <= {None, "floor", "cap"}


@settings(max_examples=300)
@given(offered=st.randoms(use_true_random=True).map(partial(generate_candidates, recall=False)), budget=budgets())
def test_the_order_of_trimming_holds(offered, budget):
    budget = replace(budget, caps={}, relevance_floor=0)
    unlimited = enforce_budget(offered, replace(budget, total=10**6), load_counter()).receipt
    assume(unlimited.minimum_budget <= budget.total)
    receipt = enforce_budget(offered, budget, load_counter()).receipt
    trimmed_items = [item for item in receipt.items if item.cause and item.kind != "framing"]
    order = ["system", "history", "retrieval", "memory"]
    for item in trimmed_items:
        if item.cause == "share":
            assert unlimited.zones[item.zone] >= receipt.shares[item.zone]
        # A later zone gives way only if the earlier ones, cut to their shares, left too little room.
        earlier = order[: order.index(item.zone)]
        if not offered.exchanges and item.cause == "share":
            # The tags around the sources count as system, and have no share.
            freed_tokens = sum(max(0, unlimited.zones[zone] - receipt.shares[zone] - 40) for zone in earlier)
            assert unlimited.total - freed_tokens > budget.total
    # Within a zone, a better item is left out only where it is larger than a worse one that stayed.
    for item in trimmed_items:
        if item.kind in ("example", "fact") and not any(fact.pinned for fact in offered.facts):
            worse = [i for i in receipt.items if i.kind == item.kind and not i.cause and i.score < item.score]
            assert all(other.tokens < item.tokens for other in worse)
    pinned = {f"fact:{fact.id}" for fact in offered.facts if fact.pinned}
    assert all(item.cause == "emergency" for item in trimmed_items if item.id in pinned)
