"""What the local answerer shows, and what reaches the request, on documents of the kinds that teams have."""

import pytest

from ragcore import Assistant, Settings
from ragcore.budget.tokens import DEFAULT_TOKENIZER
from ragcore.knowledge.library import Library
from ragcore.knowledge.profile import Profile
from ragcore.knowledge.search.supplied import score_supplied
from ragcore.knowledge.search.survey import survey

CODE = '```python\nfor attempt in range(3):\n    send(rows[0]["id"])\n```'
DOCUMENTS = {
    "retry.md": f"# Retries\n\nTo retry a request, use this code:\n\n{CODE}\n",
    "travel-2023.md": "# Travel policy\n\n## Meals\n\nThe daily meal allowance is 40 euros.",
    "travel-2026.md": "# Travel policy\n\n## Meals\n\nThe daily meal allowance is 55 euros.",
    "install.md": "# Install\n\n## Stable\n\n### Windows\n\nRun the signed installer.\n\n"
    "## Release candidate\n\n### Windows\n\nUnpack the nightly installer.",
    "faq.md": "# Party\n\n## Can I bring a guest to the party?\n\nNo.\n\n## Is there parking?\n\nYes, behind the hall.",
    "warranty.md": "# Warranty\n\nA warranty claim takes ten days. The form is [here](https://example.com/claim).",
    "options.md": "# Options\n\n## --dry-run\n\nShows what would be deleted, and deletes nothing.",
    "terms.txt": "2.1 Fees are due monthly.\n\n2.2 Late fees are 3 percent.\n\n3.1 Clause 2.2 survives the contract.",
    "password.md": "# Passwords\n\nA password must be changed every 90 days.",
}
FOREIGN = {
    "de": (
        ["Die Mitarbeiter haben im Jahr 25 Urlaubstage.", "Der Parkplatz ist hinter dem Haus und wird nicht bewacht."],
        "Wie viel Urlaub hat ein Mitarbeiter?",
        "Wer komponierte die Zauberflöte?",
    ),
    "zh": (["员工每年有25天带薪假期。", "停车场在办公楼后面。"], "员工有多少天假期？", "谁发明了电灯泡？"),
    "ja": (
        ["社員には毎年25日の有給休暇があります。", "駐車場はビルの裏にあります。"],
        "有給休暇は何日ありますか？",
        "電球を発明したのは誰？",
    ),
}


def stocked(home, documents):
    settings = Settings(home=home, provider="local", collection="own")
    collection = Library(settings).create("own")
    for name, text in documents.items():
        collection.add(name, text.encode())
    return Assistant(settings), collection


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    return stocked(tmp_path_factory.mktemp("home"), DOCUMENTS)[0].rehearse


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return Assistant(Settings(home=tmp_path_factory.mktemp("demo"), provider="local")).rehearse


def after(question, turn):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": turn.answer}]


def test_code_is_quoted_to_the_letter_with_its_citation_outside_the_fence(ask):
    assert f"use this code:\n{CODE}\n[1]" in ask("How do I retry a request?").answer


def test_labels_carry_what_tells_passages_apart_and_no_more(ask):
    latest = ask("What is the daily meal allowance?")
    assert "55 euros" in latest.answer and "40 euros" not in latest.answer
    assert "2023 > Meals" in {passage.label for passage in latest.candidates.passages}
    assert "40 euros" in ask("What was the daily meal allowance in 2023?").answer
    named = ask("What is the daily meal allowance in 2026?").answer
    assert "55 euros" in named and "40 euros" not in named
    assert "Stable > Windows" in ask("Which installer is there for Windows?").context
    assert ask("How often must a password be changed?").context.startswith("[1] Passwords:")


def test_a_clause_is_found_by_its_number(ask):
    assert ask("What does clause 2.2 say?").answer.startswith("2.2 Late fees")


def test_a_heading_that_is_a_question_or_an_option_is_part_of_the_answer(ask):
    assert "Can I bring a guest to the party? No." in ask("Can I bring a guest?").answer
    assert "--dry-run: Shows" in ask("Which flag shows what would be deleted?").answer


def test_an_address_is_sent_only_when_it_is_asked_for(ask):
    assert "https://example.com/claim" in ask("Where is the warranty form?").answer
    assert "example.com" not in ask("How long does a warranty claim take?").context


def test_typos_are_corrected_but_real_words_are_not(ask):
    turn = ask("hwo often do I change my pasword")
    assert "90 days" in turn.answer and turn.analysis.expansions == ("how", "password")
    assert not ask("Is there a metal allowance?").analysis.expansions


def test_a_follow_up_narrows_the_answer_and_a_new_subject_leaves_it(demo):
    opening = "When do I need a doctor's note?"
    history = after(opening, demo(opening))
    narrowed = demo("And in Berlin?", history=history)
    assert narrowed.analysis.follow_up and "Berlin" in narrowed.answer and "London" not in narrowed.answer
    assert demo("Sing a song", history=history).declined
    assert not demo("Tell me a joke", history=history).analysis.follow_up
    assert not demo("Which airlines may staff use when they travel?", history=history).analysis.follow_up


def test_the_best_sentence_leads_and_runners_up_are_kept_apart(demo):
    turn = demo("What should I do if my laptop is stolen?")
    assert "stolen" in turn.answer.split("\n\n")[0] and "spill" not in turn.answer.split("\n\n")[0]
    assert turn.also_relevant and not set(turn.also_relevant.split("\n\n")) & set(turn.answer.split("\n\n"))


@pytest.mark.parametrize("language", FOREIGN)
def test_another_language_is_searched_by_its_own_words(tmp_path, language):
    texts, covered, unrelated = FOREIGN[language]
    assistant, collection = stocked(tmp_path, {f"{at}.txt": text for at, text in enumerate(texts)})
    turn = assistant.rehearse(covered)
    assert survey(collection).language == language
    assert ("by keyword" in survey(collection).warning) == (language != "de")
    assert texts[0] in turn.answer and texts[1] not in turn.answer
    assert any("not been measured" in notice for notice in turn.notices) == (language == "ja")
    assert assistant.rehearse(unrelated).declined
    collection.save_profile(Profile(language="en"))
    assert (survey(collection).tokenizer, survey(collection).warning) == (DEFAULT_TOKENIZER, "")


def test_supplied_passages_are_split_to_the_letter_and_all_accounted_for():
    filler = [f"Shelf {n} holds *spare* <parts>.\nIt is grey." for n in range(25)]
    text = f"The sky is blue. To retry a request, use this code:\n\n{CODE}\n\nLunch is at noon."
    found = score_supplied("When is lunch?", [*filler, {"text": text, "source": "notes"}, ""])
    best = found.passages[0]
    assert max(best.sentences, key=lambda sentence: sentence.score).text == "Lunch is at noon."
    assert [(s.text, s.needs) for s in best.sentences if s.code] == [(CODE, (1,))]
    assert len(found.passages) == 26 and best.label == "notes"
    assert all(s.text in "".join([*filler, text]) for passage in found.passages for s in passage.sentences)
