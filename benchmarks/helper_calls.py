"""What spending helper calls only on doubt saves, and what it risks.

Usage: python benchmarks/helper_calls.py DATA [--every N]

No language model is needed. Turns go through the real OpenAI SDK to a loopback server that routes by the case's
label, and answers either by quoting or from written_answers.json, which a language model wrote in its own words.
"""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import mean

sys.path.append(str(Path(__file__).parent.parent))

from ragcore import Assistant, Settings, Turn
from ragcore.agent import prompts
from ragcore.agent.claims import Evidence, split_claims
from ragcore.evals.cases import Case
from ragcore.evals.suites import load_suite
from tests.servers import OpenAIServer

SUITES = ("handbook", "agency-handbook", "tech-docs", "benefit-rules", "conversations")
NOTHING_TO_REMEMBER = {"add": [], "outdated": [], "forget": []}
WRITTEN = json.loads(Path(__file__).with_name("written_answers.json").read_bytes())


class Oracle:
    """A model that is always right about the route, and answers by quoting."""

    case: Case
    answer = ""

    def __call__(self, body: dict) -> str:
        rules = body["messages"][0]["content"]
        if rules.startswith((prompts.ROUTER, prompts.MEMORY_ALONE)):
            return json.dumps({"intent": self.case.intent or "policy_lookup", "query": "", **NOTHING_TO_REMEMBER})
        if rules.startswith(prompts.VALIDATOR):
            return json.dumps({"ok": True, "missing": [], "notes": "The sources support every claim."})
        return self.answer


def cost(settings: Settings) -> None:
    """Print the calls and tokens of the demo's single questions, in each mode."""
    cases = [case for case in load_suite(settings).cases if case.kind == "single"]
    local = [Assistant(settings).rehearse(case.question) for case in cases]
    quoted = [prompts.NO_ANSWER if turn.declined else re.sub(r"\A[^\n]*answer:\n", "", turn.answer) for turn in local]
    own_words = [written(case, turn) for case, turn in zip(cases, local, strict=True)]
    print(f"{sum(answer != prompts.NO_ANSWER for answer in own_words)} of {len(cases)} have a written answer")
    modes = {
        "auto, quoting": ({}, quoted),
        "auto": ({}, own_words),
        "always": ({"helper_calls": "always"}, own_words),
        "one call": ({"one_call": True}, own_words),
    }
    with OpenAIServer(oracle := Oracle()) as server:
        remote = settings.replace(provider="openai", base_url=server.settings().base_url, model="oracle")
        for mode, (changes, answers) in modes.items():
            turns = []
            for oracle.case, oracle.answer in zip(cases, answers, strict=True):
                turns.append(Assistant(remote.replace(**changes)).rehearse(oracle.case.question))
            shares = ", ".join(
                f"{p} {mean(made(t, p) for t in turns):.2f}" for p in ("router", "validator", "revision")
            )
            calls, tokens = mean(len(turn.calls) for turn in turns), mean(turn.tokens for turn in turns)
            print(f"{mode}, {len(turns)} questions: {calls:.2f} calls and {tokens:,.0f} tokens a turn ({shares})")


def written(case: Case, turn: Turn) -> str:
    """Return the written answer, citing the passage that holds its evidence; a decline if none was sent."""
    for passage in turn.candidates.passages if turn.candidates and case.evidence[0] in turn.context else ():
        if case.evidence[0] in " ".join(sentence.text for sentence in passage.sentences):
            return f"{WRITTEN[case.id][:-1]} [{passage.number}]."
    return prompts.NO_ANSWER


def made(turn: Turn, purpose: str) -> bool:
    """Whether a turn made a kind of call."""
    return any(call.purpose == purpose for call in turn.calls)


def routing(settings: Settings, folder: Path, every: int) -> None:
    """Print how often the router is skipped, and how often the route then differs from the label."""
    suite = load_suite(settings, folder)
    cases = [case for case in suite.cases if case.intent][::every]
    with OpenAIServer(oracle := Oracle()) as server:
        oracle.answer = prompts.NO_ANSWER
        remote = settings.replace(provider="openai", base_url=server.settings().base_url, model="oracle")
        assistant, skipped = suite.assistant(remote), []
        for oracle.case in cases:
            turn = assistant.rehearse(oracle.case.question, history=oracle.case.history)
            if not made(turn, "router"):
                skipped.append(turn.intent != oracle.case.intent)
    print(f"{folder.name}: router skipped on {len(skipped)} of {len(cases)} cases, wrongly routed on {sum(skipped)}")


def validation(path: Path) -> None:
    """Print how many labelled answers the rules pass on to the model."""
    rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    for name, hallucinated in (("hallucinated", True), ("faithful", False)):
        chosen = [row for row in rows if row["hallucinated"] == hallucinated]
        doubted = sum(
            not all(claim.is_confirmed for claim in Evidence(split_claims(row["context"])).check_answer(row["answer"]))
            for row in chosen
        )
        print(f"{name} answers that reach the model's validator: {doubted} of {len(chosen)}")


def main() -> None:
    """Run all three measurements in an empty home."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--every", type=int, default=1, help="Route only every Nth case of each suite.")
    options = parser.parse_args()
    validation(options.data / "faithfulness.jsonl")
    with tempfile.TemporaryDirectory() as home:
        settings = Settings(home=home, provider="local", phoenix="off")
        cost(settings)
        for name in SUITES:
            routing(settings, options.data / "suites" / name, options.every)


if __name__ == "__main__":
    main()
