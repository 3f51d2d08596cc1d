"""Read Markdown and MDX."""

import re
from collections.abc import Sequence
from html import escape

from lxml.html import defs
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline, html_inline
from markdown_it.token import Token
from mdit_py_plugins.footnote import footnote_plugin

from ragcore.errors import DocumentError
from ragcore.knowledge.readers import markup, templates
from ragcore.knowledge.readers.blocks import Reading
from ragcore.knowledge.readers.encoding import decode
from ragcore.knowledge.readers.fields import edition_of, metadata_of
from ragcore.knowledge.readers.limits import MAX_LIST_DEPTH

_TAG = re.compile(r"</?([A-Za-z][\w-]*)")
_HTML_TAGS = (defs.tags | {"main", "picture"}) - {"s"}  # <s> is more often a tokenizer's mark
_UNCLOSED_TAGS = {"br", "hr", "img", "li", "p", "wbr"}
_RAW_HTML = re.compile(r"<(?:[!?]|pre|script|style|textarea)", re.IGNORECASE)
_MODULE_LINE = re.compile(r"import [^'\"]{0,999}['\"]|export (?:const|let|default|function|async|\{)")
_BOX = re.compile(r'(?:!!!|\?\?\?\+?|===(?= ")) ?(?=[\w"])[\w -]*+(?:"(.*)")?\s*')
_HIGHLIGHT = re.compile(r"\{(?:%-?|\{<) *highlight +(\w+)")
_HIGHLIGHT_END = re.compile(r"\{(?:%-? *end|\{< */ *)highlight")
# Some editors type a no-break space after "#" or "-", which Markdown would not take for a marker.
_GLUED_MARKER = re.compile(r"(^ *+(`{3,}+|~{3,}+)(?s:.*?)(?:^ *+\2|\Z))|^( *+(?:#++|[-*+>]|\d++[.)]))\xa0", re.M)
# A list and its item are a level each.
_MAX_NESTING = 2 * MAX_LIST_DEPTH + 2
# The parser's cost for a paragraph grows with the square of its length, so a huge one is parsed in parts.
_PARAGRAPH_PART = re.compile(r".{1,5000}\Z|.{2500,5000}[.。]\s|.{2500,5000}\s|.{1,5000}", re.DOTALL)


def read(data: bytes) -> Reading:
    """A Markdown file."""
    return read_text(decode(data))


def read_text(text: str, *, mdx: bool = False) -> Reading:
    """Markdown, with the title, date and metadata from its front matter."""
    fields, source = templates.front_matter(text)
    source = _GLUED_MARKER.sub(lambda found: found[1] or f"{found[3]} ", source)
    blocks = markup.walk(markup.parse(f"<body>{_parser(source, mdx).render(source)}"))
    metadata = metadata_of(fields)
    title = next((value for name, value in metadata.items() if name.lower() == "title" and isinstance(value, str)), "")
    return Reading(blocks, title=title, edition=edition_of(metadata), metadata=metadata)


def read_mdx(data: bytes) -> Reading:
    """An MDX file, without its imports and exports."""
    return read_text(decode(data), mdx=True)


def _parser(source: str, mdx: bool) -> MarkdownIt:
    """A parser that takes only real HTML for HTML, so that <your name> or <address> stays text."""
    closed = set(re.findall(r"</(\w+)\s*>", source.lower()))
    tags = (closed & _HTML_TAGS) | _UNCLOSED_TAGS
    components = {name for name in templates.components(source) if not (name.isupper() and name.lower() in tags)}
    # Some sites put MDX in .md files. It indents what a component holds, and has no indented code.
    mdx = mdx or (bool(components) and re.search(r"^import .*+$", source, re.MULTILINE) is not None)

    def is_text(text: str, position: int) -> bool:
        tag = _TAG.match(text, position)
        return tag is not None and (tag[1].lower() not in tags or tag[1] in components)

    def block_rule(state: StateBlock, start: int, end: int, silent: bool) -> bool:
        return not is_text(_line(state, start), 0) and _html_up_to_fence(state, start, end, silent)

    def inline_rule(state: StateInline, silent: bool) -> bool:
        return not is_text(state.src, state.pos) and html_inline(state, silent)

    parser = MarkdownIt("commonmark", {"maxNesting": _MAX_NESTING}).enable(["table", "strikethrough"])
    parser.use(footnote_plugin, inline=False).disable(["code"] if mdx else [])
    parser.block.ruler.at("html_block", block_rule, {"alt": ["paragraph", "reference", "blockquote"]})
    parser.block.ruler.before("fence", "box", _box)
    parser.block.ruler.before("fence", "highlight", _highlight, {"alt": ["paragraph"]})
    parser.inline.ruler.at("html_inline", inline_rule)
    parser.core.ruler.after("block", "markers", lambda state: _drop_markers(state, components, mdx))
    parser.core.ruler.after("markers", "parts", _divide_paragraphs)
    parser.add_render_rule("fence", _render_fence)
    return parser


def _drop_markers(state: StateCore, components: set[str], mdx: bool) -> None:
    """Runs between the parsing of blocks and that of their text, so it never touches a block of code."""
    for token in state.tokens:
        # At its limit the parser skips the rest of the file.
        if token.level >= _MAX_NESTING - 1 and token.nesting == 1:
            raise DocumentError(f"Its lists are nested deeper than the limit of {MAX_LIST_DEPTH}. Flatten them.")
        if token.type == "inline" and mdx and _MODULE_LINE.match(token.content):
            token.content = ""
        elif token.type == "inline" or (token.type == "html_block" and not re.search("<pre|<code", token.content)):
            token.content = templates.without_markers(token.content, components)


def _divide_paragraphs(state: StateCore) -> None:
    state.tokens = [
        part
        for token in state.tokens
        for part in (
            [Token("inline", "", 0, content=text, children=[]) for text in _PARAGRAPH_PART.findall(token.content)]
            if token.type == "inline"
            else [token]
        )
    ]
    # Only lists nest deeply, and each level allowed here is paid for at every bracket.
    state.md.options["maxNesting"] = 10


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]


def _html_up_to_fence(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """HTML runs to the next blank line, and would take with it a fence that follows at once."""
    if not _line(state, start).startswith("<"):
        return False
    if not silent and not _RAW_HTML.match(_line(state, start)):
        ends = (n for n in range(start, end) if state.isEmpty(n) or _line(state, n).startswith(("```", "~~~")))
        end = next(ends, end)
    return html_block(state, start, end, silent)


def _box(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """An admonition or a tab of MkDocs, whose indented body is not code."""
    if not (box := _BOX.fullmatch(_line(state, start))):
        return False
    state.push("box_open", "div", 1)
    state.push("html_block", "", 0).content = f"<p>{escape(box[1] or '')}</p>"
    indent, state.blkIndent, state.line = state.blkIndent, state.sCount[start] + 4, start + 1
    state.md.block.tokenize(state, start + 1, end)
    state.blkIndent = indent
    state.push("box_close", "div", -1)
    return True


def _highlight(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Code between Jekyll's or Hugo's highlight tags."""
    line = _line(state, start)
    if not (opening := _HIGHLIGHT.match(line)) or _HIGHLIGHT_END.search(line):
        return False
    if not silent:
        last = next((n for n in range(start + 1, end) if _HIGHLIGHT_END.match(_line(state, n))), end)
        token = state.push("fence", "code", 0)
        token.info, token.content = opening[1], state.getLines(start + 1, last, state.sCount[start], True)
        state.line = min(last + 1, end)
    return True


def _render_fence(renderer: object, tokens: Sequence[Token], index: int, options: object, env: object) -> str:
    return f'<pre data-info="{escape(tokens[index].info.strip())}">{escape(tokens[index].content)}</pre>'
