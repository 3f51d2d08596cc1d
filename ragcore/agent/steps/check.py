"""Step 5: validate the draft's format and claims, and if it fails, revise it exactly once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from textwrap import shorten
from typing import Annotated

from pydantic import BaseModel, Field

from ragcore.agent import prompts
from ragcore.agent.citations import extract_citations, keep_citations
from ragcore.agent.claims import Claim, Evidence, is_refusal
from ragcore.agent.model_client import BudgetedModelClient
from ragcore.agent.state import TurnContext, TurnState
from ragcore.agent.turn import Restart, Verdict
from ragcore.budget.candidates import Candidates
from ragcore.budget.enforcer import Plan
from ragcore.errors import BudgetError, ModelError
from ragcore.formats.base import Response
from ragcore.text.sentences import split_message


class _ValidatorReply(BaseModel):
    ok: bool
    missing: Annotated[list[str], Field(json_schema_extra={"maxItems": 3})]
    notes: str


def check_answer(state: TurnState, context: TurnContext) -> TurnState:
    """Set the verdict, and replace the reply if it is revised."""
    assert state.plan
    if state.interruption:
        return state
    state = replace(state, reply=_inspect_reply(state.reply, context.model_client))
    makes_claims = state.message.route.intent == "policy_lookup" and not state.reply.declined
    if not (makes_claims and context.settings.validator):
        return state
    assert state.plan
    verdict, is_supported = _validate_draft(state.reply.text, state.plan, context)
    state = replace(state, verdict=verdict)
    if verdict.ok:
        return state
    if context.settings.one_call and context.model_client.model.capabilities.is_remote:
        context.model_client.add_notices("The answer failed its checks, and one-call mode leaves no call to revise it.")
        return state
    return _revise_draft(state, verdict, context.model_client, may_decline=not is_supported)


def _inspect_reply(reply: Response, model_client: BudgetedModelClient) -> Response:
    """Add a notice if `reply` was truncated, and mark it as declined if a language model starts it with a refusal."""
    if reply.is_truncated:
        model_client.add_notices("The answer was cut off at the output limit. Raise the answer reserve.")
    if not model_client.model.capabilities.can_generate:
        return reply
    sentences = split_message(reply.text)
    first_sentence = next((text for text in sentences if text.strip("#*_: ") not in prompts.PERSONA_SECTIONS), "")
    is_declined = is_refusal(first_sentence) and (
        prompts.NO_ANSWER in first_sentence or not extract_citations(reply.text)
    )
    return replace(reply, declined=reply.declined or is_declined)


def _validate_draft(draft: str, plan: Plan, context: TurnContext) -> tuple[Verdict, bool]:
    """Check the format with rules, and the claims with rules or, if those are inconclusive, with the model.

    Returns:
        The verdict, and whether the claims are supported, regardless of the format.
    """
    persona = context.settings.persona
    problems = list(_iter_format_problems(draft, plan, persona))
    evidence = Evidence(
        _iter_evidence_units(plan.kept), language=context.language, background=_iter_background_texts(plan.kept)
    )
    claims = evidence.check_answer(keep_citations(draft, sources=plan.kept.passages))
    if problems:
        call_reason = None
    elif persona:
        call_reason = "The persona is on."
    else:
        call_reason = _describe_unconfirmed_claim(claims)
    skip_reason = "The rules already found a fault." if problems else "The rules found every sentence."
    calls_validator = context.should_call_helper("validator", call_reason, skip_reason=skip_reason)
    if calls_validator and (reply := _request_validation(draft, plan, context.model_client)):
        if not reply.ok:
            problems += reply.missing or [reply.notes or "support for a claim"]
        return Verdict(ok=not problems, missing=tuple(problems), notes=reply.notes, by="model"), reply.ok
    claim_problems = list(_iter_claim_problems(claims, draft))
    problems += claim_problems
    notes = "The model gave no usable verdict, so only rules checked this." if calls_validator else ""
    return Verdict(ok=not problems, missing=tuple(problems), notes=notes), not claim_problems


def _iter_format_problems(draft: str, plan: Plan, persona: bool) -> Iterator[str]:
    if persona:
        yield from (f"the {name} section" for name in prompts.find_missing_sections(draft))
    sent_numbers = {passage.number for passage in plan.kept.passages}
    cited_numbers = extract_citations(draft, plan.kept.passages)
    yield from (f"a real source in place of [{number}]" for number in cited_numbers if number not in sent_numbers)
    if sent_numbers and not cited_numbers:
        yield "a citation such as [1]"


def _iter_evidence_units(kept: Candidates) -> Iterator[str]:
    """Yield each sentence of the sources, with its label and its lead-in."""
    for passage in kept.passages:
        for sentence in passage.sentences:
            yield "\n".join(
                [passage.label, *(passage.sentences[index].text for index in sentence.needs), sentence.text]
            )


def _iter_background_texts(kept: Candidates) -> Iterator[str]:
    """Yield the other texts that a draft may use: the user's messages and tool results, but not earlier answers."""
    yield from (kept.question, *(fact.text for fact in kept.facts), *(turn.user for turn in kept.history))
    yield from (message.text for message in kept.recollections if message.role == "user")
    exchanges = [*(exchange for turn in kept.history for exchange in turn.exchanges), *kept.exchanges]
    yield from (text for exchange in exchanges for message in exchange.messages for text in message.texts())


def _describe_unconfirmed_claim(claims: Sequence[Claim]) -> str | None:
    for claim in claims:
        if not claim.is_confirmed:
            return f"The rules could not confirm “{shorten(claim.text, 80, placeholder='…')}”"
    return None


def _iter_claim_problems(claims: Sequence[Claim], draft: str) -> Iterator[str]:
    # A sentence with no citation may be a courtesy, so only a cited one must use the sources' words.
    cited_lines = [line for line in draft.splitlines() if extract_citations(line)]
    for claim in claims:
        yield from (f"support for the number {number}" for number in claim.new_numbers)
        is_cited = any(word in line.casefold() for line in cited_lines for word in claim.new_words)
        if not claim.new_numbers and (claim.contradicted_text or (claim.is_fabricated and is_cited)):
            yield f'support for "{claim.text}"'


def _request_validation(draft: str, plan: Plan, client: BudgetedModelClient) -> _ValidatorReply | None:
    passages = tuple(passage for passage in plan.kept.passages if passage.number in extract_citations(draft))
    results = "".join(
        f"\nTool result: {message.content}" for exchange in plan.kept.exchanges for message in exchange.results
    )
    candidates = Candidates(
        rules=prompts.VALIDATOR,
        question=f"Question: {plan.kept.question}{results}\nDraft: {draft}",
        passages=passages or plan.kept.passages[:2],
        facts=tuple(replace(fact, pinned=False) for fact in plan.kept.facts[:3]),
    )
    return client.request_json("validator", candidates, _ValidatorReply, require_all_passages=True)


def _revise_draft(state: TurnState, verdict: Verdict, client: BudgetedModelClient, *, may_decline: bool) -> TurnState:
    """Request one revision. If that fails, or declines although `may_decline` is False, keep the draft."""
    assert state.candidates and state.plan
    draft = state.reply.text
    question = prompts.build_revision_prompt(
        state.candidates.question, draft, f"it lacks {'; '.join(verdict.missing)}."
    )
    # Only the draft's sources are candidates, so that the turn's receipt and context also describe the revision.
    candidates = replace(state.candidates, question=question, passages=state.plan.kept.passages, tools=(), examples=())
    try:
        plan = client.plan_call("revision", candidates)
        client.listener(Restart("The draft failed its checks and is being revised."))
        _, reply = client.stream_answer("revision", candidates, plan)
        reply = _inspect_reply(reply, client)
        # When asked only to add a citation, a small model may withdraw a correct answer.
        if reply.text.strip() and (may_decline or not reply.declined):
            return replace(state, draft=draft, reply=reply)
    except BudgetError as error:
        client.record_skipped_call("revision", error)
    except ModelError:
        pass  # the client has recorded it
    client.add_notices(
        f"The answer failed its checks and could not be revised. {client.calls[-1].failure or ''}".strip()
    )
    return state
