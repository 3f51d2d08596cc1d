import pytest

from ragcore.knowledge.search.query import entities, read_asks


@pytest.mark.parametrize("stop", [". ", " "])
def test_a_story_is_separated_from_the_question(stop):
    [ask] = read_asks(f"I keep bees in my garden{stop}Can I claim the rural heating grant?")
    assert ask.text == "Can I claim the rural heating grant?"
    assert ask.background.startswith("I keep bees")


def test_two_questions_in_one_are_searched_apart():
    asks = read_asks("Who approves travel, and when are invoices paid?")
    assert [ask.text for ask in asks] == ["Who approves travel", "when are invoices paid?"]


def test_entities_are_codes_acronyms_and_names():
    assert entities("Can I use the VPN in New York after E-4012?") == ("VPN", "New York", "E-4012")
