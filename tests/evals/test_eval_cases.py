import io
import json
import unicodedata
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from ragcore import Assistant
from ragcore.errors import InvalidInputError
from ragcore.evals.case_files import cases_csv, dump_cases, open_cases
from ragcore.evals.cases import Case, checked, parse_cases
from ragcore.evals.suites import (
    add_cases,
    add_turn,
    collection_cases,
    load_suite,
    merge_cases,
    restore_cases,
    save_cases,
)
from ragcore.knowledge.library import Library

HEADER = ["Question", "Answers", "Answerable", "Intent", "Tags", "Reviewed by"]
ROW = ["What does the café cost?", "1,200 euros | 25", "Yes", "Policy lookup", "café, cost", "QA"]
EXPECTED = Case(
    id="case-001",
    question=ROW[0],
    answers=("1,200 euros", "25"),
    answerable=True,
    intent="policy_lookup",
    tags=("café", "cost"),
)
AS_JSON = json.dumps(EXPECTED.to_dict() | {"answers": ["1,200 euros", 25]}, ensure_ascii=False)


def read_cases(name, data, columns=None):
    return open_cases(name, data, columns).cases()


def workbook():
    book, data = Workbook(), io.BytesIO()
    book.active.append(["Notes on the cases"])
    sheet = book.create_sheet("Cases")
    for row in (["Our cases"], [], HEADER, [*ROW[:2], True, *ROW[3:]]):
        sheet.append(row)
    book.save(data)
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("cases.jsonl", unicodedata.normalize("NFD", f"\r\n{AS_JSON}\r\n").encode("utf-16")),
        ("cases.json", f"[\n{AS_JSON}\n]".encode("utf-8-sig")),
        ("CASES.CSV", f"{';'.join(HEADER)}\r\n{';'.join(ROW)}\r\n;;;;;\r\n".encode("cp1252")),
        ("cases.xlsx", workbook()),
    ],
    ids=["jsonl", "json", "csv", "excel"],
)
def test_every_format_gives_the_same_case(name, data):
    assert read_cases(name, data) == (EXPECTED,)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"question": "a"}\n\n{oops', "Line 3 of a.jsonl is not JSON"),
        ("a.jsonl", '"a"', "Line 1 of a.jsonl is not an object"),
        ("a.jsonl", '{"question": "a", "history": [{"role": "bot", "content": "b"}]}', "Line 1 .* needs a role"),
        ("a.jsonl", '{"question": "a", "id": 1}\n{"question": "b", "id": 1}', 'Line 2 .* "1" is used twice'),
        ("a.csv", "question,answerable\nWhy?,yes\nHow?,maybe", "Row 3 of a.csv: answerable must be true or false"),
        ("a.csv", "question,intent\nWhy?,lookup", "Row 2 of a.csv: intent must be one of policy_lookup"),
        ("a.csv", "question,answers\n,25", "Row 2 of a.csv: It has no question"),
        ("a.csv", "question,answers\nWhy?,yes\nWell, why?,no", "Row 3 of a.csv has more cells"),
        ("a.csv", "question,answers", "a.csv has no cases"),
        ("a.csv", "Frage,Antwort\nWhy?,25", "Choose one of: Frage, Antwort"),
        ("a.pdf", "", "not a file of cases"),
    ],
)
def test_a_bad_row_is_named(name, text, message):
    with pytest.raises(InvalidInputError, match=message):
        read_cases(name, text.encode())


def test_cases_survive_the_grid_and_the_file(settings):
    awkward = Case(id="x", question="Q", evidence=("a | b", "[1]"), tags=("1,200",), answerable=False, generated=True)
    cases = (*collection_cases(settings), awkward)
    assert parse_cases(("Row", case.to_cells()) for case in cases) == cases
    assert read_cases("cases.jsonl", dump_cases(cases).encode()) == cases
    assert read_cases("cases.csv", cases_csv(cases)) == cases


TEXT = st.lists(st.sampled_from([*"ab1é中'\"=+-@|;,[] \t\n", "['a']", "question"]), min_size=1, max_size=8).map("".join)
TEXTS = st.lists(TEXT.filter(str.strip), max_size=3).map(tuple)


@given(
    st.lists(
        st.builds(Case, question=TEXT.filter(str.strip), answers=TEXTS, evidence=TEXTS, tags=TEXTS),
        min_size=1,
        max_size=3,
    )
)
def test_any_cases_load_back_from_their_csv(cases):
    cases = checked(cases)
    assert read_cases("cases.csv", cases_csv(cases)) == cases


def test_a_csv_of_cases_holds_no_formula():
    assert b"'=1+1" in cases_csv([Case(question="=1+1")])


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("cases").iterdir()), ids=lambda path: path.name)
def test_other_tools_exports_give_the_label_and_never_the_old_output(path):
    [case] = read_cases(path.name, path.read_bytes())
    assert (case.question, case.answers) == ("How long do I have to return shoes?", ("90 days",))
    assert case.evidence == (("Shoes may be returned within 90 days.",) if b"contexts" in path.read_bytes() else ())


@pytest.mark.parametrize(
    ("text", "answers", "evidence", "ignored"),
    [
        ("Question,Expected,Owner\nQ,25,Ann", ["25"], [], "Owner"),
        ("Questions\nQuery,Expected answers\nQ,25 | 26", ["25", "26"], [], None),
        ("Question #,Question,Answer\n1,Q,25", ["25"], [], "Question #"),
        ("Q#,Query,Answer #1,Answer #\n1,Q,25,7", ["25"], [], "Q#, Answer #"),
        ("# Question,Question,Answer\n1,Q,25", ["25"], [], "# Question"),
        ("Question,Answer,Answer\nQ,25,", ["25"], [], None),
        ("Question,Answer 1,Answer 2\nQ,25,26", ["25", "26"], [], None),
        ("question,answer,ground_truth\nQ,21,", [], [], "answer"),
        ("question,contexts,answer\nQ,['old'],21", [], [], "contexts, answer"),
        (
            "input,actualOutput,expectedOutput,retrieval_context,context\nQ,21,a | b,old,c|d",
            ["a | b"],
            ["c", "d"],
            "actualOutput, retrieval_context",
        ),
        (',user_input,reference_contexts\n0,Q,"[\'a, b\'\n ""it\'s\\nc""]"', [], ["a, b", "it's\nc"], "Column 1"),
    ],
)
def test_columns_are_recognised_and_the_rest_are_named(text, answers, evidence, ignored):
    opened = open_cases("a.csv", text.encode())
    assert opened.cases() == (Case(id="case-001", question="Q", answers=tuple(answers), evidence=tuple(evidence)),)
    assert opened.summary.partition(" Ignored: ")[2] == (f"{ignored}." if ignored else "")


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("a.csv", 'question,evidence\nQ,"```sh\nls\n```"'),
        ("a.jsonl", '{"question": "Q", "evidence": ["```sh\\nls\\n```"]}'),
        ("a.json", '[{"question": "Q", "evidence": ["```sh\\nls\\n```"]}]'),
    ],
)
def test_a_fence_around_the_rows_is_no_case_and_one_inside_a_cell_stays(name, rows):
    (case,) = read_cases(name, f"```{name[2:]}\r\n{rows}\r\n```\r\n".encode())
    assert (case,) == read_cases(name, rows.encode()) and case.evidence[-1].endswith("```")


def test_the_user_can_map_any_column():
    data = b"Unsere Fragen\nFrage,Antwort,Answer,Tags\nQ,25,old,x"
    with pytest.raises(InvalidInputError, match="csv are: Frage, Antwort"):
        open_cases("a.csv", data, {"Fragen": "question"})
    chosen = {"Frage": "question", "Antwort": "answers", "Tags": None}
    assert read_cases("a.csv", data, chosen) == (Case(id="case-001", question="Q", answers=("25",)),)


def test_adding_known_questions_keeps_their_labels():
    old = checked([Case(question=q, answers=("1",), evidence=("one",), answerable=True) for q in "ABC"])
    new = checked([Case(question="D"), Case(question="A"), Case(question="B", answers=("2",))])
    merge = merge_cases(old, new)
    assert merge.summary == "1 new, 1 altered, 1 already the same"
    assert merge.cases == (old[0], replace(old[1], answers=("2",)), old[2], Case(id="case-004", question="D"))
    assert merge_cases(merge.cases, new).cases == merge.cases


def test_each_collection_keeps_its_own_cases(settings):
    shipped = collection_cases(settings)
    library, own = Library(settings), settings.replace(collection="own")
    library.create("own")
    with pytest.raises(InvalidInputError, match="Budget Lab"):
        load_suite(own)

    add_cases(own, [Case(id="a", question="One?")])
    add_cases(own, [Case(id="a", question="Two?"), Case(question="One?", answers=("1",))])
    assert [(c.id, c.question, c.answers) for c in collection_cases(own)] == [
        ("a", "One?", ("1",)),
        ("case-001", "Two?", ()),
    ]
    library.delete("own")
    library.create("own")
    assert collection_cases(own) == ()

    save_cases(settings, [])
    assert collection_cases(settings) == ()
    restore_cases(settings)
    assert collection_cases(settings) == shipped


def test_a_quick_subset_has_every_kind(settings):
    suite = load_suite(settings)
    quick = suite.spread(10)
    assert len(quick.cases) == 10
    assert {case.kind for case in quick.cases} == {case.kind for case in suite.cases}


def test_a_chat_turn_becomes_a_case_with_its_history(settings, collection):
    assistant = Assistant(settings)
    assistant.ask("Good morning!", conversation="c")
    turn = assistant.ask("How often are laptops replaced?", conversation="c")
    assistant.ask("Thanks!", conversation="c")
    add_turn(assistant, turn)
    add_turn(assistant, turn, answers=["three years"])
    case = add_turn(assistant, turn)
    assert case.answers == ("three years",)
    assert collection_cases(settings) == (case,)
    assert (case.sources, case.answerable, len(case.history)) == (("laptops.md",), True, 2)


def test_a_saved_turn_holds_nothing_that_was_forgotten(settings, collection):
    assistant = Assistant(settings)
    for message in ("I live in Leeds.", "Please forget where I live", "How often are laptops replaced?"):
        turn = assistant.ask(message, conversation="c")
    assert "Leeds" not in dump_cases([add_turn(assistant, turn)])


def test_a_suites_documents_follow_its_folder_and_stay_out_of_the_users(settings, suite):
    assert suite.assistant(settings).library.collection().size == 2
    (suite.documents / "laptops.md").unlink()
    (suite.documents / "pay.md").write_text("Pay day is the 25th.")
    documents = suite.assistant(settings).library.collection().documents()
    assert [document.source for document in documents] == ["leave.md", "pay.md"]
    assert Library(settings).names() == ["demo"]
