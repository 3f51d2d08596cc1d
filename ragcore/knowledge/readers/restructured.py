"""Read reStructuredText, with Sphinx's directives and roles."""

import re
from collections.abc import Sequence
from io import StringIO
from itertools import takewhile
from typing import Any

from docutils import nodes
from docutils.core import publish_parts
from docutils.parsers.rst import Directive, directives, roles
from docutils.parsers.rst.languages import en
from lxml.html import HtmlElement

from ragcore.errors import DocumentError
from ragcore.knowledge.readers import markup
from ragcore.knowledge.readers.blocks import Reading
from ragcore.knowledge.readers.encoding import decode
from ragcore.knowledge.readers.limits import MAX_RST_PARAGRAPH_CHARS

# Nothing outside the file is read: no include, no address and no configuration.
_SETTINGS = {
    "file_insertion_enabled": False,
    "_disable_config": True,
    "embed_stylesheet": False,
    "stylesheet_path": [],
    "doctitle_xform": False,
    "docinfo_xform": False,
    "math_output": "LaTeX",
    "syntax_highlight": "none",
    "toc_backlinks": False,
    "halt_level": 5,
    "line_length_limit": MAX_RST_PARAGRAPH_CHARS,
}
_CODE = {"code", "code-block", "sourcecode", "doctest", "testcode"}
_PICTURES = {"image", "figure"}
# These point at other files or steer the build, and show no text of their own.
_SILENT = {"toctree", "contents", "index", "highlight", "include", "literalinclude", "currentmodule", "module"}
_SILENT |= {"automodule", "autoclass", "autofunction", "autosummary", "tabularcolumns", "meta"}
_PREFIXES = {"versionadded": "Added in", "versionchanged": "Changed in", "deprecated": "Deprecated in"}
_PROSE_ROLES = {"ref", "doc", "term", "guilabel", "menuselection", "abbr", "dfn", "download", "issue"}
_DIRECTIVE = re.compile(r"\.\. ([\w:-]{1,40})::")
_ROLE = re.compile(r":((?:\w{1,9}:)?[\w-]{1,30}):`")
_OPTION = re.compile(r":[\w-]+:(?: |$)")
# docutils drops a simple table's first row if its corner is blank, but not if that holds an empty comment.
_BLANK_CORNER = re.compile(r"^(( *+)==++(?: ++=++)++ *+\n\2)   (?= *+\S)", re.MULTILINE)
_PARAGRAPH_END = re.compile(r"\n[ \t]*+\n|\n(?=[ \t]*+[-+*|=])")


def read(data: bytes) -> Reading:
    """A reStructuredText file."""
    source = _BLANK_CORNER.sub(r"\1.. ", decode(data))
    if max(map(len, _PARAGRAPH_END.split(source))) > MAX_RST_PARAGRAPH_CHARS:
        raise DocumentError(
            f"It has a paragraph over the limit of {MAX_RST_PARAGRAPH_CHARS:,} characters. Divide it with blank lines."
        )
    # docutils drops what it has no name for, and Sphinx and its extensions add hundreds.
    for name in {*_DIRECTIVE.findall(source.lower())} - (en.directives.keys() - _CODE - _PICTURES - _SILENT):
        directives.register_directive(name, _AnyDirective)
    for name in {*_ROLE.findall(source.lower())} - en.roles.keys():
        roles.register_local_role(name, _any_role)
    settings = _SETTINGS | {"warning_stream": StringIO()}
    root = markup.parse(publish_parts(source, writer="html5", settings_overrides=settings)["body"])
    markup.erase(root, _is_added)
    for literal in root.xpath("//span[contains(@class, 'literal')]"):
        literal.tag = "code"
    return Reading(markup.walk(root))


def _is_added(element: HtmlElement) -> bool:
    """Whether docutils wrote it. An error's report goes, but the source that it quotes stays."""
    own, outer = element.get("class", "").split(), element.getparent().get("class", "").split()
    return (
        (element.tag == "p" and "system-message" in outer)
        or "system-messages" in own
        or ("admonition-title" in own and not any(name.startswith("admonition-") for name in outer))
        or ("label" in own and "footnote" in outer)
    )


class _AnyDirective(Directive):
    """Keeps a directive's argument and content, without its name and options."""

    has_content = True

    def run(self) -> Sequence[nodes.Node]:
        name = self.name.lower()
        argument = self.block_text.partition("\n")[0].partition("::")[2].strip()
        content = self.content[bool(argument) :]
        content = content[len(list(takewhile(_OPTION.match, content))) :]
        if name in _CODE:
            code = "\n".join(content).strip("\n")
            return [nodes.literal_block(code, code, classes=[f"language-{argument}"])]
        if name in _SILENT or name == "image":
            return [nodes.inline()]
        box = nodes.container()
        if argument and name not in {"only", *_PICTURES}:
            words, _ = self.state.inline_text(f"{_PREFIXES.get(name, '')} {argument}", self.lineno)
            box += nodes.term("", "", *words) if len(content) else nodes.paragraph("", "", *words)
        self.state.nested_parse(content, self.content_offset, box)
        return [box]


def _any_role(name: str, raw: str, text: str, *context: Any, **options: Any) -> tuple[list[Any], list[Any]]:
    """Show the words of "words <target>", as code unless the role is known to be prose."""
    words = nodes.unescape(text).rpartition(" <")[0] or nodes.unescape(text).lstrip("~!")
    return [nodes.Text(words) if name in _PROSE_ROLES else nodes.literal(raw, words)], []
