"""What site generators add to Markdown: front matter, admonitions, template tags and components."""

import re
import tomllib
from contextlib import suppress

import yaml

from ragcore.knowledge.readers.fields import Record, flatten, load_yaml

_FRONT_MATTER = re.compile(r"(---|\+\+\+)[ \t]*+\n(.*?)\n(?:\1|\.\.\.)[ \t]*+(?:\n|\Z)", re.DOTALL)
# A field with the indented lines that continue it; a comment, a list item, a TOML table or a blank line.
_FIELD = re.compile(r"[\"']?([\w.-]++(?: [\w-]++)?)[\"']? *+[:=](.*+(?:\n[ \t].*+)*+)\n|(?:[-#\[\] \t].*+)?\n")

_CODE_SPAN = r"(?P<code>(?<!`)(?P<ticks>`{1,8}+)(?!`)(?s:.{1,2000}?)(?<!`)(?P=ticks)(?!`))"
_TAG = r"(?P<link>\]\()?(?:\{%|\{\{[<%])(?P<tag>(?:[^{}]|\{\{[^{}]*+\}\})*+)(?<=[%>])\}\}?"
_PROPS = r"""(?:[^<>{"']|"[^"]{0,999}+"|'[^']{0,999}+'|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\})*+"""
_COMPONENT = rf"</?(?P<component>[A-Z][\w.]*+)(?P<props>{_PROPS})>"
_ADMONITION = r"^ *+(?::::++ *+\{?[\w-]*+\}?|\[![A-Za-z]++\][-+]?)(?P<title>.*+)$"
_SILENT = r"\{/\*(?:[^{*]|\*(?!/))*+\*/\}|\{(?:#[\w-]++|: ?[.#][^{}]*+)\}"
_MARKER = re.compile("|".join([_CODE_SPAN, _TAG, _COMPONENT, _ADMONITION, _SILENT]), re.MULTILINE)

_ARGUMENT = re.compile(r"""(?:\b([\w-]{1,40}+) ?[=:] ?)?(?:"([^"]*+)"|'([^']*+)')""")
_SHOWN_ARGUMENTS = ("title", "label", "caption", "summary", "description", "name", "text")
_LOGIC = ("if", "elif", "elsif", "unless", "when", "case", "for", "assign", "set", "include", "highlight")
_PATH = re.compile(r"/|\.\w{2,4}$")


def front_matter(source: str) -> tuple[Record, str]:
    """The fields of the front matter and the text after it. Text between two rules is not front matter."""
    found = _FRONT_MATTER.match(source.lstrip())
    if found is None:
        return {}, source
    # Read by lines, since generators accept much that is not valid YAML.
    lines, at = found[2] + "\n", 0
    fields: Record = {}
    while line := _FIELD.match(lines, at):
        at = line.end()
        if line[1]:
            fields[line[1]] = " ".join(line[2].split()).lstrip(">|- ").strip("\"'")
    # "Note: ..." has the shape of a field too, but fields are written in lower case.
    if at < len(lines) or not any(name[0].islower() or name == "Title" for name in fields):
        return {}, source
    # Where it is valid, a parser also finds its lists, comments and nested fields.
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        fields = flatten(tomllib.loads(lines) if found[1] == "+++" else next(iter(load_yaml(lines)), {}))
    return fields, found.string[found.end() :]


def components(source: str) -> set[str]:
    """The capitalised tags that are closed somewhere, as a placeholder such as <TOKEN> never is."""
    tags = re.finditer(_COMPONENT, source)
    return {tag["component"] for tag in tags if tag[0].startswith("</") or tag[0].endswith("/>")}


def without_markers(text: str, known: set[str]) -> str:
    """A paragraph with each marker outside its code replaced by the words that it would show."""

    def shown(marker: re.Match[str]) -> str:
        if marker["code"] or (marker["component"] and marker["component"] not in known):
            return marker[0]
        if marker["link"]:
            return f"](<{next((double or single for _, double, single in _ARGUMENT.findall(marker['tag'])), '')}>"
        if marker["tag"]:
            return _tag_words(marker["tag"])
        title = (marker["title"] or "").strip(" []") or _named_words(marker["props"] or "")
        return f"{title}<br>" if title else ""

    return _MARKER.sub(shown, text)


def _named_words(arguments: str) -> str:
    found = _ARGUMENT.findall(arguments)
    return " ".join(double or single for name, double, single in found if name in _SHOWN_ARGUMENTS)


def _tag_words(tag: str) -> str:
    """A tag such as {% channel "help" %} shows its last argument, unless it is logic or stands for a file."""
    values = [double or single for name, double, single in _ARGUMENT.findall(tag) if not name]
    if values and tag.strip("- \n").split()[0] not in _LOGIC and not _PATH.search(values[0]):
        return str(values[-1])
    return _named_words(tag)
