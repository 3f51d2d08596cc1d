import json

from typer.testing import CliRunner

from ragcore.cli.main import app
from ragcore.settings import Settings
from ragcore.store.database import Database
from ragcore.store.traffic import Logs
from ragcore.traffic import runs
from ragcore.traffic.advice import Advice
from ragcore.traffic.bill import Bill, Rates
from ragcore.traffic.logs.files import read_log
from ragcore.traffic.options import compare
from ragcore.traffic.replay import Replay
from ragcore.traffic.report import Report
from ragcore.traffic.spending import Spending

MODEL = "claude-sonnet-5"


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


def exchange(name, result, id="c1", **arguments):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [assistant("") | {"tool_calls": [call]}, {"role": "tool", "tool_call_id": id, "content": result}]


def chat(turns, topic="topic"):
    """Finished turns of about 100 tokens each."""
    said = ((user(f"Tell me about {topic} {n}."), assistant(f"Part {n} is fine. " * 18)) for n in range(turns))
    return [system("Be brief."), *(message for pair in said for message in pair)]


RULE = "refunds above ninety euros need the approval of a second person"


def agent(steps=60, *, padding_lines=0):
    """A run of about 500 tokens a step. Each call names an id from three steps before, and the last reply the rule.

    Enough `padding_lines` make the call that read the rule too large to stay as its tool's latest call.
    """
    rules = "Nothing else applies.\n" * padding_lines + f"Rule: {RULE}."
    messages = [system("Be careful."), user("Check the orders."), *exchange("read_rules", rules)]
    for n in range(steps):
        page = f"Order FC-{7000 + n}.\n" + "".join(
            f"Line {line} of page {n} is as it should be.\n" for line in range(40)
        )
        messages += exchange("get_page", page, id=f"c{n}", after=f"FC-{6997 + n}")
    return [*messages, assistant(f"Done. Note that {RULE}.")]


def completion(text="Fine.", prompt=0, cached=0, output=5):
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "prompt_tokens_details": {"cached_tokens": cached}}
    return {"choices": [{"message": assistant(text)}], "usage": usage if prompt else None}


def jsonl(*lines):
    """Encode a log; a list stands for an object with those messages."""
    return "".join(json.dumps({"messages": x} if isinstance(x, list) else x) + "\n" for x in lines).encode()


def read(*lines, reading="auto"):
    return read_log({"log": jsonl(*lines)}, reading)


def requests_of(file):
    return [request for run in runs.from_file(file).runs for stretch in run.stretches for request in stretch.requests]


def report_on(*lines, budgets=None, rates=None, only=None, max_risk=0.02, **pins):
    replay = Replay(runs.from_file(read(*lines)))
    bill, policies = Bill(replay.requests, rates or Rates()), replay.policies(only=only, **pins)
    if not only:
        policies.pop("recall", None)
    options = compare(replay, bill, policies, replay.budgets() if budgets is None else budgets)
    advice = Advice(replay, bill, options, max_risk)
    return Report(advice, advice.best or next(iter(options), None), Spending(bill))


def run(*arguments, answer=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=answer)


def stored_logs():
    return Logs(Database(Settings().home))
