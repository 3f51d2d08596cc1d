"""Users' text, shown as text: no markup in it is obeyed and nothing in it is fetched."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from html import escape
from typing import TYPE_CHECKING, Any

import streamlit as st

from ragcore.agent.prompts import PERSONA_SECTIONS
from ragcore.budget.candidates import Link

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

# Inline code, or citations. An index such as rows[1] is neither.
_INLINE = re.compile(r"(?<!`)`(?P<code>[^`\n]++)`(?!`)|(?<![\w\]])(?:\[[1-9]\d{0,2}(?:, ?\d{1,3})*+\])++")
_COMMAND = re.compile(r"(?<!\S)`([^`\n]++)`(?![\w`])")
_SECTION = re.compile(rf"^({'|'.join(PERSONA_SECTIONS)}):$", re.MULTILINE)
_WEB_ADDRESS = re.compile(r"(?:https?://|mailto:)(?P<host>[^/?#\s]+)", re.IGNORECASE)
_VARIABLE = re.compile(r"\b(?:RAGCORE|GOOGLE|GEMINI|OPENAI)_([A-Z_]++)(=\w+)?")
_FIELDS = {
    "API_KEY": "API key",
    "BASE_URL": "Server address",
    "CONTEXT_WINDOW": "Model's window",
    "EMBEDDER": "Embeddings",
    "MODEL": "Model",
    "ONE_CALL": "Let the model route and check",
    "PROVIDER": "Provider",
    "REQUESTS_PER_MINUTE": "Requests per minute",
}


def literal(text: str) -> str:
    """Escape text for a label, caption or alert, all of which Streamlit reads as Markdown."""
    return _escaped(" ".join(text.split()))


def message(text: str) -> str:
    """Escape one of ragcore's own errors or warnings, leaving the commands that it quotes as code."""
    parts = _COMMAND.split(" ".join(in_page_words(text).split()))
    return "".join(f"`{part}`" if at % 2 else _escaped(part) for at, part in enumerate(parts))


def commands_as_code(html: str) -> str:
    """Set the commands that an escaped message quotes as code."""
    return _COMMAND.sub(r"<code>\1</code>", html)


def _escaped(text: str) -> str:
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", text)


def in_page_words(text: str) -> str:
    """Name the sidebar's fields where a message names the environment variables that they override."""
    where = iter([" in the sidebar"])  # said of the first field only
    return _VARIABLE.sub(lambda name: f"“{_FIELDS[name[1]]}”{next(where, '')}" if name[1] in _FIELDS else name[0], text)


def plain(text: str) -> None:
    """Show text exactly, with its line breaks."""
    st.html(f'<div class="rc-text">{escape(text)}</div>')


def answer_html(text: str, *, quoted: bool) -> str:
    """Format an answer. Quotes stay verbatim; a model's Markdown gets lists and emphasis, but no links or images."""
    if not quoted:
        return f'<div class="rc-answer">{_markdown().render(text)}</div>'
    lines, parts, at = re.split(r"\r\n?|\n", text), [], 0
    for token in _fences().parse(text):
        if token.type == "fence" and token.map:
            parts += [_prose_html(lines[at : token.map[0]]), _block_html(token.content)]
            at = token.map[1]
        elif token.type == "table_open" and token.map:
            parts += [_prose_html(lines[at : token.map[0]]), _quoted_table_html(lines[slice(*token.map)])]
            at = token.map[1]
    return f"<div>{''.join(parts)}{_prose_html(lines[at:])}</div>"


def code_html(fenced: str) -> str:
    """Format a fenced block as code, with a button that copies it."""
    return _block_html(next((token.content for token in _fences().parse(fenced) if token.type == "fence"), fenced))


def links_html(links: Iterable[Link]) -> str:
    """Format the links that lead to the web or to mail, each with the host that it leads to."""
    return "".join(
        f'<a class="rc-link rc-clip" href="{escape(link.url)}" title="{escape(link.url)}" target="_blank" '
        f'rel="noopener noreferrer">↗ {escape(link.text)} <span class="rc-muted">{escape(address["host"])}</span></a>'
        for link in dict.fromkeys(links)
        if (address := _WEB_ADDRESS.match(link.url))
    )


def heading_html(title: str, note: str = "") -> str:
    """Format a small heading with a quiet note beside it."""
    return f'<div class="rc-heading">{escape(title)}<span class="rc-muted">{escape(note)}</span></div>'


def _prose_html(lines: Sequence[str]) -> str:
    html = _SECTION.sub(r"<b>\1</b>", _inline_html("\n".join(lines).strip("\n")))
    return f'<div class="rc-text">{html}</div>' if html else ""


def _quoted_table_html(lines: Sequence[str]) -> str:
    table = _fences().render("\n".join(lines))
    return f'<div class="rc-answer">{commands_as_code(table)}</div>'


def _inline_html(text: str) -> str:
    return _INLINE.sub(
        lambda found: f"<code>{found['code']}</code>" if found["code"] else f'<span class="rc-cite">{found[0]}</span>',
        escape(text),
    )


def _block_html(code: str) -> str:
    code = escape(code.removesuffix("\n"))
    return (
        f'<div class="rc-code"><button class="rc-copy" type="button">Copy</button><pre><code>{code}</code></pre></div>'
    )


@cache
def _fences() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt("zero").enable(["fence", "table"])


@cache
def _markdown() -> MarkdownIt:
    from markdown_it import MarkdownIt

    def render(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
        return (_inline_html if tokens[at].type == "text" else _block_html)(tokens[at].content)

    markdown = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable("table")
    for kind in ("text", "fence", "code_block"):
        markdown.add_render_rule(kind, render)
    return markdown.disable(["image", "link", "autolink", "reference"])
