"""reStructuredText, JSON, YAML, e-mail and source files."""

import json
from email.message import EmailMessage

import pytest

from tests.readers.support import chunks, links, reading, texts

SPHINX = """\
Guide
=====

See :ref:`the limits <limits>`, :func:`~app.run` and ``a  b`` on `the site <https://a.example>`_.

.. note:: Save first.

.. code-block:: yaml
   :caption: agent.yaml

   retry:
     attempts: 5

.. versionadded:: 2.0
   Retries.

.. toctree::
   other

Limits
------

====  =====
      Seats
====  =====
Pro   20
====  =====
"""


def test_sphinx_pages_keep_their_text_and_code():
    assert texts("a.rst", SPHINX) == [
        "Guide",
        "See the limits, `app.run` and `a  b` on the site.",
        "Save first.",
        "retry:\n  attempts: 5",
        "Added in 2.0",
        "Retries.",
        "Limits",
        "Pro; Seats: 20",
    ]
    assert list(links("a.rst", SPHINX).values()) == [[("the site", "https://a.example")]]


def test_restructured_text_reads_no_other_file_and_keeps_what_it_cannot_parse(tmp_path):
    (other := tmp_path / "other.txt").write_text("Elsewhere")
    source = f".. include:: {other}\n\n.. raw:: html\n   :file: {other}\n\n== ==\nPlan Seats\n== ==\n"
    found = " ".join(texts("a.rst", source))
    assert "Elsewhere" not in found and "Plan Seats" in found


def test_records_are_rows_with_their_values_as_written():
    source = '{"version": 2, "plans": [{"name": "Pro", "price": {"eur": 1.10}, "tags": ["a", "b"], "sso": true}]}'
    assert texts("a.json", source) == ["version: 2", "plans", "name: Pro; price.eur: 1.10; tags: a, b; sso: true"]


def test_a_record_with_a_long_field_is_an_article():
    body = "<p>Refunds take 14 days.</p>" * 20
    first = chunks("help.jsonl", json.dumps({"id": 7, "title": "Refunds", "body": body}))[0]
    assert first.headings == ("Refunds",) and first.text.startswith("Refunds take 14 days.")


def test_broken_lines_are_named():
    read = reading("a.jsonl", '{"a": "\\ud800b"}\n{oops\n\n[[\n[\n')
    assert [block.text for block in read.blocks] == ["a: b"] and "lines 2, 4 to 5" in read.warnings[0]


@pytest.mark.parametrize(
    ("name", "language", "source"),
    [
        ("agent.yaml", "yaml", "# Retries\nretry:\n  backoff:\n    - 2"),
        ("chart.yml", "yaml", "name: {{ .Name }\n\tbad: ["),
        ("tsconfig.json", "json", '{\n  // strict\n  "strict": true\n}'),
        ("Dockerfile", "dockerfile", "FROM node\nRUN a \\\n    b"),
        ("app.py", "python", "def run():\n    return rows[0]"),
    ],
)
def test_configuration_and_source_are_code_under_the_name_of_their_file(name, language, source):
    [only] = chunks(f"src/{name}", source)
    assert (only.headings, only.text) == ((name,), f"```{language}\n{source}\n```")


def test_a_long_source_file_is_divided_between_definitions_and_loses_no_line():
    methods = "".join(f"    @cached\n    def step_{n}(self):\n" + "        work()\n" * 50 + "\n" for n in range(3))
    source = f"import os\n\n\nclass Job:\n{methods}\ndef main():\n    pass\n"
    found = chunks("job.py", source)
    assert found[-2].headings == ("job.py", "class Job", "def step_2(self)")
    assert found[-2].text.startswith("```python\n    @cached\n")
    stored = [line for piece in found for line in piece.text.split("\n")[1:-1] if line]
    assert stored == list(filter(None, source.split("\n")))


def test_mail_has_its_subject_date_and_body_and_names_its_attachments():
    message = EmailMessage()
    for name, value in {
        "Subject": "Café hours",
        "From": "ana@a.example",
        "Date": "Mon, 02 Mar 2026 09:00 +0000",
    }.items():
        message[name] = value
    message.set_content("The café opens at 8.", charset="latin-1")
    message.add_attachment(b"%PDF", maintype="application", subtype="pdf", filename="menu.pdf")
    [only] = chunks("a.eml", message.as_bytes())
    assert only.search_text.startswith("2026-03-02 Café hours\nFrom: ana@a.example;")
    assert only.text.endswith("The café opens at 8.")
    assert "menu.pdf" in reading("a.eml", message.as_bytes()).warnings[0]
