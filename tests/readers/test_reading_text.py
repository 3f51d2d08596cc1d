import textwrap

import pytest

from ragcore.knowledge.readers.encoding import decode
from ragcore.knowledge.readers.formats import read

POLICY = (
    "Refunds at the café take 14 days – they’re sent to the card that paid. Orders over €50 ship free, "
    "unless they go to an island. A well-known exception is furniture, which has its own delivery fee."
)


def outline(name, source):
    return [(block.kind, block.level, block.text) for block in read(name, source.encode())]


def texts(name, source):
    return [text for _, _, text in outline(name, source)]


@pytest.mark.parametrize("name", ["Règles de retour.MD", "a.txt"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encodings_and_newlines_read_like_a_clean_file(name, newline, encoding):
    source = f"# Returns\n\n{POLICY}\n\n{POLICY}\n\n- One\n- Two\n"
    assert read(name, source.replace("\n", newline).encode(encoding)) == read(name, source.encode())


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Возврат товара возможен в течение четырнадцати дней после получения заказа. " * 3),
        ("shift_jis", "返品は商品の到着から十四日以内に受け付けます。送料はお客様のご負担となります。" * 3),
        ("cp1252", "£5"),
        ("cp1252", "We don’t refund “sale” items over €50."),
        ("cp1250", "Pracownik ma prawo do sześciu dni urlopu."),
        ("cp1250", "Zaměstnanec má nárok na pět týdnů dovolené."),
        ("cp1254", "Çalışanların yıllık izni yirmi gündür."),
        ("utf-8", "BMW and Škoda are leased."),
    ],
)
def test_legacy_encodings_are_detected(encoding, text):
    assert decode(text.encode(encoding)) == text


def test_markdown_keeps_structure_and_drops_markup():
    source = """\
        ---
        title: Hidden
        ---
        # Plans

        See the **[price
        list](https://example.com/prices)** ![logo](logo.png) and <b>save</b> &amp; relax.<!-- no -->

        3. Choose
           - `basic`
        4. Pay

        | Plan | Price |
        |---|---|
        | Basic | $5 |

        ```sh
        a <b>
          c
        ```
        """
    assert outline("a.md", textwrap.dedent(source)) == [
        ("heading", 1, "Plans"),
        ("paragraph", 0, "See the price list and save & relax."),
        ("item", 1, "3. Choose"),
        ("item", 2, "- `basic`"),
        ("item", 1, "4. Pay"),
        ("row", 0, "Plan: Basic; Price: $5"),
        ("code", 0, "a <b>\n  c"),
    ]


@pytest.mark.parametrize(
    "text",
    ["Sign <your name> here.", "<your name>", "<|endoftext|>", "Type <title> or <address>.", "<s>a</s>"],
)
def test_markdown_placeholders_stay_text(text):
    assert texts("a.md", f"{text}\n\nNext.") == [text, "Next."]


def test_a_no_break_space_after_a_marker():
    assert outline("a.md", "#\xa0Plans\n-\xa0Basic") == [("heading", 1, "Plans"), ("item", 1, "- Basic")]


def test_a_rule_at_the_top_is_not_front_matter():
    assert texts("a.md", "---\n\nKeep this.\n\n---\n\nAnd this.") == ["Keep this.", "And this."]


def test_a_markdown_header_is_a_header_even_if_it_is_numbers():
    assert texts("a.md", "| Seats | 10 | 50 |\n|-|-|-|\n| Price | $5 | $4 |") == ["Seats: Price; 10: $5; 50: $4"]


@pytest.mark.parametrize("width", [40, 60, 72, 100])
def test_hard_wrapped_text_is_joined(width):
    item = textwrap.fill(POLICY, width, initial_indent="* ", subsequent_indent="  ")
    assert texts("a.txt", f"{textwrap.fill(POLICY, width)}\n\n{item}\n* Short") == [
        POLICY,
        f"- {POLICY}",
        "- Short",
    ]


def test_one_paragraph_per_line_keeps_its_breaks():
    lines = [
        "Documents that you will need",
        "Your passport, and",
        "your ticket",
        POLICY,
        "Contact us",
        POLICY,
    ]
    assert texts("a.txt", "\n".join(lines)) == lines


def test_text_headings_and_lists():
    assert outline("a.txt", "Returns\n=======\n1) Pack\n   • Tape it\n2) Send") == [
        ("heading", 1, "Returns"),
        ("item", 1, "1. Pack"),
        ("item", 2, "- Tape it"),
        ("item", 1, "2. Send"),
    ]


@pytest.mark.parametrize("wrapper", ["main", "article", "div", "form"])
def test_html_keeps_only_the_content(wrapper):
    page = f"""<!doctype html><title>Tab</title><style>p {{}}</style><header>Logo</header><nav>Home</nav>
        <{wrapper}><h1>Returns</h1><script>track()</script>Within <del>30</del> <em>14</em> days.
        <p>Pack it<br>Send it<p>10<sup>6</sup> served</{wrapper}><footer>Legal</footer>"""
    assert texts("a.html", page) == ["Returns", "Within 14 days.", "Pack it", "Send it", "10^6 served"]


def test_merged_cells_reach_every_row_and_header():
    table = """<table><tr><th rowspan=2>Zone<th colspan=2>Price<tr><th>Small<th>Large
        <tr><td rowspan=2>EU<td>5<td>9<tr><td>6<td>10</table>"""
    assert texts("a.htm", table) == [
        "Zone: EU; Price Small: 5; Price Large: 9",
        "Zone: EU; Price Small: 6; Price Large: 10",
    ]


def test_a_layout_table_reads_as_prose():
    page = "<table><tr><td>Side<td><h1>Returns</h1><p>Within 14 days.</table>"
    assert texts("a.html", page) == ["Side", "Returns", "Within 14 days."]


def test_indented_text_is_code_only_if_it_looks_like_code():
    source = "Add this:\n\n    retry:\n      attempts: 5\n\nHe wrote:\n\n    Leave = rest.\n"
    assert texts("a.txt", source) == ["Add this:", "retry:\n  attempts: 5", "He wrote:", "Leave = rest."]
