import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragcore.knowledge.indexing.chunking import chunk
from ragcore.knowledge.readers.blocks import Block
from ragcore.models.local.reranker import load_message_reranker
from ragcore.text.sentences import split_sentences


def heading(text, level=1):
    return Block(kind="heading", text=text, level=level)


def paragraph(text, page=None):
    return Block(kind="paragraph", text=text, page=page)


def item(text, level=1):
    return Block(kind="item", text=text, level=level)


def spans(piece):
    return [piece.text[span.start : span.end] for span in piece.spans]


def test_chunks_follow_headings_and_pages():
    blocks = [
        heading("Leave"),
        heading("Sickness", 2),
        paragraph("Call in.", 1),
        paragraph("Bring a note.", 2),
        heading("Holidays", 2),
        paragraph("Book ahead.", 2),
    ]
    assert [(c.headings, c.page, c.text) for c in chunk(blocks, name="a.pdf")] == [
        (("Leave", "Sickness"), 1, "Call in."),
        (("Leave", "Sickness"), 2, "Bring a note."),
        (("Leave", "Holidays"), 2, "Book ahead."),
    ]


@pytest.mark.parametrize(
    ("name", "title"), [("hr/sick_leave.txt", "sick leave"), ("137bcc1fc50c-2-2083.txt", "Being ill")]
)
def test_the_title_falls_back_to_a_meaningful_name_or_the_first_line(name, title):
    assert chunk([paragraph("Being ill"), paragraph("Call in.")], name=name)[0].headings == (title,)


def test_a_heading_with_nothing_under_it_can_still_be_found():
    chunks = chunk([heading("Plan"), heading("Ship in May", 2), heading("Hire in June", 2)], name="a.pptx")
    assert [c.text for c in chunks] == ["Ship in May", "Hire in June"]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Ask Dr. Lee, e.g. Tuesday.", "J. K. Smith joined the U.S. Army."],
        ["It costs $3.50, approx. 3 euros.", "See No. 5 at example.com!", "Why?"],
        ["1. Open the portal.", 'Choose "Save."', "Wait."],
        ["请提前申请。", "经理会回复。"],
    ],
)
def test_sentences_end_only_where_they_should(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


def test_an_item_needs_its_lead_in_and_its_parent():
    [only] = chunk([paragraph("Hello. Bring:"), item("- ID"), item("- a passport", 2), item("- cash")], name="a")
    assert [span.needs for span in only.spans] == [(), (), (1,), (1, 2), (1,)]


def test_a_list_split_across_chunks_repeats_its_lead_in():
    items = [f"- goods of class {n} that were bought abroad" for n in range(60)]
    chunks = chunk([paragraph("You must declare:"), *map(item, items)], name="a")
    assert len(chunks) > 1
    assert all(spans(c)[0] == "You must declare:" and c.spans[-1].needs == (0,) for c in chunks)
    assert [text for c in chunks for text in spans(c)[1:]] == items


@pytest.mark.parametrize(
    "text",
    [
        "word " * 3000,
        "字" * 3000,
        "1,2;" * 2000,
        "x" * 20_000,
        " ".join("".join(random.Random(n).choices(string.ascii_letters + string.digits, k=12)) for n in range(400)),
        "Phosphorylated interleukin downregulates hematopoietic thrombocytopenia. " * 200,
    ],
    ids=["no stops", "Chinese", "numbers", "one word", "keys", "jargon"],
)
def test_any_text_fits_the_embedder_with_its_headings(text):
    chunks = chunk([heading("A long title " * 10), heading("And a section " * 10, 2), paragraph(text)], name="a")
    assert max(load_message_reranker().count(c.search_text) for c in chunks) <= 254
    assert "".join("".join(c.text for c in chunks).split()).endswith("".join(text.split()))


@given(
    st.lists(
        st.builds(
            Block,
            kind=st.sampled_from(["heading", "paragraph", "item", "row", "code"]),
            text=st.text(max_size=300),
            level=st.integers(1, 3),
        ),
        max_size=8,
    )
)
def test_spans_cover_their_chunk_and_need_only_earlier_ones(blocks):
    for piece in chunk(blocks, name="a.md"):
        assert all(text.strip() for text in spans(piece))
        assert "".join("".join(spans(piece)).split()) == "".join(piece.text.split())
        assert all(need < at for at, span in enumerate(piece.spans) for need in span.needs)
