"""A small collection, a fake model, and a harness that creates assistants for each provider."""

import json
import re

from ragcore.agent import arithmetic, prompts
from ragcore.agent.assistant import Assistant
from ragcore.budget.request import measure_request
from ragcore.models.counters import load_counter
from tests.servers import Answer

DOCUMENTS = {
    "leave.md": (
        "# Annual leave\n\n## Berlin office\n\nStaff in Berlin get 30 days of annual leave a year.\n\n"
        "## Austin office\n\nStaff in Austin get 18 days of annual leave a year.\n"
    ),
    "expenses.md": (
        "# Expenses\n\n## Meals\n\nThe meal allowance on a business trip is $45 a day. Keep every receipt for a meal. "
        "Alcohol is never part of the meal allowance.\n\n## Claims\n\nSubmit an expense claim within 21 days. "
        "A manager approves each expense claim.\n"
    ),
    "vpn.md": (
        "# VPN\n\n## Reset the VPN certificate\n\nTo reset the VPN certificate:\n\n1. Open the VPN client.\n"
        "2. Choose Reset certificate.\n3. Sign in again.\n\nTo verify the VPN certificate reset, open the intranet.\n"
    ),
}
MEALS = "What is the meal allowance on a business trip?"
PASSING_VERDICT = json.dumps({"ok": True, "missing": [], "notes": "Supported."})


def add_documents(assistant, documents=DOCUMENTS):
    """Add `documents` to the default collection, and return `assistant`."""
    collection = assistant.library.create("default")
    for name, text in documents.items():
        collection.add(name, text.encode())
    return assistant


def extract_messages(body):
    """Return a request body of either API as (role, text) pairs; tool results have the role "tool"."""
    if "messages" in body:
        return [(message["role"], message.get("content") or "") for message in body["messages"]]
    pairs = [("system", body["systemInstruction"]["parts"][0]["text"])] if "systemInstruction" in body else []
    for content in body["contents"]:
        for part in content["parts"]:
            if "functionResponse" in part:
                pairs.append(("tool", json.dumps(part["functionResponse"]["response"])))
            else:
                pairs.append(("assistant" if content["role"] == "model" else "user", part.get("text", "")))
    return pairs


def detect_purpose(body):
    """Return the purpose of the call that sent the request `body`."""
    texts = [text for _, text in extract_messages(body)]
    system, last = texts[0], texts[-1]
    purposes_by_prompt = {prompts.ROUTER: "router", prompts.MEMORY_ALONE: "router", prompts.VALIDATOR: "validator"}
    default = "revision" if "Your draft:" in last else "answer"
    return next((name for rules, name in purposes_by_prompt.items() if system.startswith(rules)), default)


def build_router_reply(intent, query="", **edits):
    return json.dumps({"intent": intent, "query": query, "add": [], "outdated": [], "forget": [], **edits})


class FakeModel:
    """A fake server's handler. It derives its reply from the request, unless replies are scripted for the purpose."""

    def __init__(self):
        self.replies = {}

    def script(self, **replies):
        """Set the replies for each purpose. The last one repeats."""
        self.replies = {name: list(reply) if isinstance(reply, list) else [reply] for name, reply in replies.items()}

    def __call__(self, body):
        if scripted_replies := self.replies.get(detect_purpose(body)):
            reply = scripted_replies.pop(0) if len(scripted_replies) > 1 else scripted_replies[0]
            return reply(body) if callable(reply) else reply
        messages = extract_messages(body)
        text = next(text for role, text in reversed(messages) if role == "user")
        question = text.splitlines()[-1]
        match detect_purpose(body):
            case "router":
                is_chat = re.match(r"Hello|Say that|I work.*\.$|Which office|Calculate|Now ", question)
                if is_chat:
                    intent = "clarification"
                elif "football" in question:
                    intent = "out_of_scope"
                else:
                    intent = "policy_lookup"
                return build_router_reply(intent, add=re.findall(r"I work in [\w ]+\.", question))
            case "validator":
                return PASSING_VERDICT
        return self._generate_answer(messages, text, question)

    def _generate_answer(self, messages, text, question):
        if messages[-1][0] == "tool":
            return f"It is {re.findall(r'[0-9.]+', messages[-1][1])[-1]}."
        if calculations := arithmetic.parse_calculations(question):
            a = calculations[0].a or int(re.findall(r"\d+", messages[-2][1])[-1])
            return Answer(
                calls=[("calculator", {"a": a, "b": calculations[0].b, "operation": calculations[0].operation})]
            )
        if source := re.search(r"\n(\[1\])[^:\n]*:\s([^\n]*)", text):
            quote = f"{source[2]} {source[1]}"
            persona = prompts.PERSONA_SECTIONS[-1] in messages[0][1].partition("Examples of style")[0]
            return "\n".join(f"{name}: {quote}" for name in prompts.PERSONA_SECTIONS) if persona else quote
        return " ".join(re.findall(r"\n- (.*)", text)) or "Hello."


class AssistantHarness:
    """Creates assistants that share one home directory and, unless they are local, one fake server."""

    def __init__(self, settings, server=None, model=None):
        self.settings = settings
        self.server = server
        self.model = model

    def create_assistant(self, *, functions=(), callbacks=(), retriever=None, **changes):
        return Assistant(self.settings.replace(**changes), tools=functions, callbacks=callbacks, retriever=retriever)

    def get_request_bodies(self, purpose=None):
        """Return the bodies that the server received, optionally only those for `purpose`."""
        return [request.body for request in self.server.requests if purpose in (None, detect_purpose(request.body))]


def list_purposes(turn):
    return [call.purpose for call in turn.calls]


def get_request_text(turn):
    """Return the text of the turn's last request for an answer."""
    request = [call.request for call in turn.calls if call.purpose == "answer"][-1]
    return "\n".join(message.content for message in request.messages)


def assert_within_budget(turn, budget):
    """Count the tokens of each request of `turn` again, and assert that it fits in `budget`."""
    for call in turn.calls:
        if call.request:
            assert measure_request(call.request, load_counter()).tokens + call.receipt.margin <= budget
    assert sum(turn.receipt.zones.values()) == turn.receipt.total
