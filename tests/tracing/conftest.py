import socket
import time
import uuid

import pytest

from ragcore.agent.turn import Route, Turn
from ragcore.budget.limits import Budget
from ragcore.budget.receipt import Receipt
from ragcore.budget.request import Margin


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return probe.getsockname()[1]

    return find


@pytest.fixture
def make_turn():
    def make(**changes):
        fields = {
            "id": uuid.uuid4().hex,
            "conversation": "chat-1",
            "position": 0,
            "user": "default",
            "collection": "handbook",
            "provider": "local",
            "model": "extractive",
            "started": time.time(),
            "seconds": 1.0,
            "question": "How much leave do I get?",
            "route": Route(intent="policy_lookup", by="local"),
            "answer": "Staff get 25 days of leave. [1]",
            "context": "[1] Leave: Staff get 25 days of leave.",
            "budget": Budget(),
            "margin": Margin(),
            "receipt": Receipt(budget=500, total=40, margin=0, tokenizer="gpt2", zones={}, shares={}),
        }
        return Turn(**fields | changes)

    return make
