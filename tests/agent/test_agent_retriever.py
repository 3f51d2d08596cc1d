"""Custom retrievers."""

from typing import TYPE_CHECKING

import pytest
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda

from ragcore import Assistant
from ragcore.errors import InvalidInputError

if TYPE_CHECKING:
    from ragcore import Caller

QUESTION = "How long do refunds take?"
TEXT = "Refunds take 14 days."


@pytest.mark.parametrize(
    "retriever",
    [
        lambda query: [{"text": TEXT, "source": "refunds.md"}, "The shop opens at nine."],
        RunnableLambda(lambda query: [Document(TEXT, metadata={"source": "refunds.md"})]),
    ],
)
def test_custom_retriever_replaces_search(settings, retriever):
    assistant = Assistant(settings, retriever=retriever)
    turn = assistant.with_settings(settings.replace(budget=400)).ask(QUESTION)
    assert TEXT in turn.answer
    assert turn.cited_passages[0].source == "refunds.md"
    assert turn.receipt.budget == 400
    assert not assistant.library.collection().size


def test_empty_retrieval_declines_and_invalid_retriever_is_rejected(settings):
    assert Assistant(settings, retriever=lambda query: []).ask(QUESTION).declined
    with pytest.raises(InvalidInputError, match="function from a query"):
        Assistant(settings, retriever="index")
    with pytest.raises(InvalidInputError, match="Give strings"):
        Assistant(settings, retriever=lambda query: [3]).ask(QUESTION)


def test_annotations_may_name_classes_imported_only_for_type_checking(local):
    def search(query: str, caller: Caller | None) -> list[str]:
        return [f"Refunds for {caller.user} take 14 days."]

    def get_user(caller: Caller) -> str:
        """Return the user's name."""
        return caller.user

    assistant = Assistant(local.create_assistant().settings, retriever=search, tools=[get_user])
    assert "for ana take 14 days" in assistant.ask("How long do refunds take?", user="ana").answer
    assert assistant.ask("get_user()", user="ana").tool_runs[0].result == '{"result": "ana"}'
