"""Conversations to fit, and what must hold of any that was fitted."""

import copy
import json

from ragcore import fit_messages
from ragcore.models.counters import load_counter

TOPICS = ["tomatoes", "chess openings", "sourdough", "the tides", "violin strings", "marathon training"]


def create_message(role, content):
    return {"role": role, "content": content}


def create_turn(user, assistant="I see."):
    return [create_message("user", user), create_message("assistant", assistant)]


def create_chat(count):
    topics = (f"{TOPICS[n % len(TOPICS)]}, part {n}" for n in range(count))
    return [m for t in topics for m in create_turn(f"Tell me about {t}.", f"There is much to say about {t}. " * 3)]


def create_exchange(*results, name="look", arguments="{}"):
    function = {"name": name, "arguments": arguments}
    calls = [{"id": f"c{n}", "type": "function", "function": function} for n in range(len(results))]
    answers = [{"role": "tool", "tool_call_id": f"c{n}", "content": text} for n, text in enumerate(results)]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *answers]


def create_shell_run(steps):
    """An agent that gets its commands' output as user messages."""
    messages = [
        create_message("system", "You have a shell."),
        create_message("user", "Fix the failing test in the parser."),
    ]
    for n in range(steps):
        output = f"<returncode>0</returncode>\nsrc/part_{n}.py\n" + "a line of the file\n" * 25
        messages += [
            create_message("assistant", f"Next I look at part {n}.\n```bash\nls {n}\n```"),
            create_message("user", output),
        ]
    return messages


def dump_messages(messages):
    return json.dumps(messages, ensure_ascii=False).replace("\\\\u2026", "…")


def count_messages(messages):
    texts = [text or "" for m in messages for text in (m.get("content"), m.get("name"))]
    texts += [text for m in messages for call in m.get("tool_calls") or () for text in call["function"].values()]
    return 3 + 4 * len(messages) + sum(map(load_counter().count, texts))


def has_alternating_roles(messages):
    sides = [m["role"] == "assistant" for m in messages if m["role"] != "system"]
    roles = [m["role"] for m in messages if m["role"] != "system"]
    return all(sides[n] != sides[n - 1] or roles[n] == "tool" for n in range(1, len(roles)))


def fit_and_validate(messages, limit, **options):
    """Fit, and check every promise."""
    before = copy.deepcopy(messages)
    fitted = fit_messages(messages, limit, **options)
    sent, receipt = fitted.messages, fitted.receipt
    assert messages == before
    assert count_messages(sent) == receipt.total == sum(receipt.zones.values()) <= limit
    assert sum(item.kept_tokens for item in receipt.items) == receipt.total
    assert receipt.untrimmed == count_messages(messages) or "passages" in options
    assert has_alternating_roles(sent) or not has_alternating_roles(messages)
    if count_messages(messages) <= limit and not options.keys() & {"passages", "keep_tool_calls", "keep_results"}:
        assert sent == messages
    # Only a greeting, or a request at its very least, goes without a note.
    first_user_index = next((index for index, message in enumerate(messages) if message["role"] == "user"), 0)
    assert (
        "…[cut]" in dump_messages(sent)
        or set(fitted.fates[first_user_index:]) <= {"kept"}
        or limit < receipt.minimum_budget + 40
    )
    assert dump_messages(sent).count("…[cut]") >= fitted.fates.count("cut")
    for message, fate in zip(messages, fitted.fates, strict=True):
        assert fate == "kept" or message["role"] != "system"
        assert fate != "kept" or message in sent or options.keys() & {"recall", "passages"}
    pending_call_ids = []
    for message in sent:
        if message["role"] == "tool":
            pending_call_ids.remove(message["tool_call_id"])
        else:
            assert not pending_call_ids
            pending_call_ids = [call["id"] for call in message.get("tool_calls") or ()]
    return fitted
