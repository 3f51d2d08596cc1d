import pytest

from ragcore.errors import ModelError
from ragcore.evals.judges.model import read_verdict
from ragcore.formats.base import Response

LABELS = ("faithful", "unfaithful")
VERDICT = '{"explanation": "It looks faithful {at first}.", "label": "Unfaithful"}'


@pytest.mark.parametrize(
    "text",
    [
        VERDICT,
        f"```json\n{VERDICT}\n```",
        f"Here is my verdict: {VERDICT} Anything else?",
        "unfaithful",
        "The number is not in the context, so the response is **unfaithful**.",
        "A faithful answer would say 25.\nVerdict: unfaithful",
        "<think>Maybe faithful?</think>Unfaithful.",
    ],
)
def test_a_verdict_is_found_wherever_it_stands(text):
    assert read_verdict(Response(text=text), LABELS)[0] == "unfaithful"


@pytest.mark.parametrize(
    "reply",
    [
        Response(text=""),
        Response(text=VERDICT[:40]),
        Response(text="The response is faithful in its first", finish_reason="length"),
        Response(text="It is not faithful."),
        Response(text="It could be faithful or unfaithful."),
        Response(text='{"label": "maybe"}'),
        Response(text='{"label": "faithful"} {"label": "unfaithful"}'),
    ],
)
def test_an_unclear_reply_is_never_guessed_at(reply):
    with pytest.raises(ModelError, match="judge's reply"):
        read_verdict(reply, LABELS)
