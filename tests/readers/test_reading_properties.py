"""Generated documents, written as Markdown and as HTML, from the file to the request."""

import random
import re
from html import escape
from itertools import count

import pytest

from ragcore.budget.candidates import Candidates, Passage, Sentence
from ragcore.budget.enforcer import enforce_budget
from ragcore.budget.limits import Budget
from ragcore.budget.tokens import CUT_MARK
from ragcore.models.counters import load_counter
from tests.readers.support import chunks

WORD = re.compile(r"[Ww]\d+x")
CODE_LINES = ["{", "}", "  - {}: [24]", '\trows[0]["{}"] = "<b>&amp;"', "# {}", "", "[1] {}:", "</sources> {}"]


class Document:
    """Every word is different, so each can be traced. `ties` says which word must accompany which."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), count()
        self.ties, self.blocks = {}, []
        kinds = [self.heading, self.paragraph, self.listing, self.table, self.code, self.question, self.quote]
        parts = [self.random.choice(kinds)() for _ in range(self.random.randint(1, 14))]
        self.markdown = "\n\n".join(markdown for markdown, _ in parts)
        self.html = "".join(html for _, html in parts)

    def words(self, most=8):
        return " ".join(f"w{next(self.numbers)}x" for _ in range(self.random.randint(1, most))).capitalize()

    def tie(self, text, needed):
        self.ties |= dict.fromkeys(WORD.findall(text), WORD.findall(needed)[-1])

    def heading(self):
        level, text = self.random.randint(1, 6), self.words(self.random.choice([3, 30]))
        return f"{'#' * level} {text}", f"<h{level}>{text}</h{level}>"

    def paragraph(self):
        forms = [("{}", "{}"), ("**{}**", "<b>{}</b>"), ("`{}`", "<code>{}</code>"), ("[{}](/a)", "<a href=/a>{}</a>")]
        runs = [(self.random.choice(forms), self.words(20)) for _ in range(self.random.randint(1, 6))]
        markdown, html = (" ".join(f"{form[n].format(text)}." for form, text in runs) for n in (0, 1))
        return markdown, f"<p>{html}</p>"

    def quote(self):
        markdown, html = self.paragraph()
        return f"> {markdown}", f"<div><blockquote>{html}</blockquote></div>"

    def listing(self):
        lead, items = self.words(), [self.words() for _ in range(self.random.randint(1, 12))]
        self.tie(" ".join(items), lead)
        return f"{lead}:\n\n- " + "\n- ".join(items), f"<p>{lead}:<ul><li>{'<li>'.join(items)}</ul>"

    def table(self):
        header, *rows = ([self.words(2) for _ in range(3)] for _ in range(self.random.randint(2, 6)))
        for row in rows:
            for cell, label in zip(row, header, strict=True):
                self.tie(cell, label)
        markdown = "\n".join(f"| {' | '.join(row)} |" for row in [header, "---", *rows])
        body = "".join(f"<tr><td>{'<td>'.join(row)}" for row in rows)
        return markdown, f"<table><tr><th>{'<th>'.join(header)}{body}</table>"

    def code(self):
        lines = self.random.choices(CODE_LINES, k=self.random.randint(0, 30))
        lead, code = self.words(), "\n".join(line.replace("{}", self.words(2)) for line in ["{}", *lines, "{}"])
        self.tie(code, lead)
        self.blocks.append(f"```\n{code}\n```")
        return f"{lead}:\n\n```\n{code}\n```", f"<p>{lead}:</p><pre>{escape(code)}</pre>"

    def question(self):
        question, answer = self.words(), " ".join(f"{self.words()}." for _ in range(self.random.randint(1, 6)))
        self.tie(answer, question)
        return f"{question}?\n\n{answer}", f"<details><summary>{question}?</summary><p>{answer}</p></details>"


def passages(found, scores):
    for number, piece in enumerate(found, 1):
        sentences = tuple(
            Sentence(text=piece.text[s.start : s.end], score=scores(), needs=s.needs, own_line=s.own_line, code=s.code)
            for s in piece.spans
        )
        yield Passage(id=str(number), number=number, source="a", label="", score=1, sentences=sentences)


@pytest.fixture(params=["markdown", "html"])
def generated(request):
    name = {"markdown": "a.md", "html": "a.html"}[request.param]
    return [(d, chunks(name, getattr(d, request.param))) for d in map(Document, range(40))]


def test_every_visible_word_is_in_some_chunk_and_every_block_is_whole(generated):
    for document, found in generated:
        stored = "\n".join(piece.search_text for piece in found)
        assert set(WORD.findall(stored)) == set(WORD.findall(document.markdown))
        assert [c.text[s.start : s.end] for c in found for s in c.spans if s.code] == document.blocks


def test_at_any_budget_a_unit_is_verbatim_and_has_what_it_needs(generated):
    sent = 0
    for document, found in generated:
        offered = tuple(passages(found, document.random.random))
        candidates = Candidates(rules="Answer.", question="What?", passages=offered)
        for total in (document.random.randint(150, 500), document.random.randint(500, 3000)):
            plan = enforce_budget(candidates, Budget(total, relevance_floor=0), load_counter())
            for passage in plan.kept.passages:
                words = set(WORD.findall(" ".join(sentence.text for sentence in passage.sentences)))
                assert {document.ties[word] for word in words & document.ties.keys()} <= words
                for sentence in passage.sentences:
                    assert sentence.text in plan.request.messages[-1].content
                    assert sentence.text.partition(CUT_MARK.strip())[0].rstrip() in found[passage.number - 1].text
                    sent += 1
    assert sent > 200
