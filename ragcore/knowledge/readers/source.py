"""Read source and configuration files as code, divided where their indentation divides them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from ragcore.knowledge.readers.blocks import Block, Reading
from ragcore.knowledge.readers.encoding import decode, tidy

_SUFFIXES = {
    "python": "py pyi",
    "javascript": "js mjs cjs jsx",
    "typescript": "ts mts cts tsx",
    "c": "c h",
    "cpp": "cpp cc cxx hpp",
    "csharp": "cs",
    "kotlin": "kt kts",
    "ruby": "rb",
    "rust": "rs",
    "perl": "pl",
    "bash": "sh bash zsh",
    "powershell": "ps1",
    "ini": "ini cfg conf properties",
    "hcl": "tf hcl",
    "protobuf": "proto",
    "groovy": "groovy gradle",
}
_OWN_NAME = ("go", "java", "php", "swift", "scala", "dart", "lua", "r", "sql", "css", "scss", "toml", "xml", "graphql")
_LANGUAGES = {f".{suffix}": name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_LANGUAGES |= {f".{name}": name for name in _OWN_NAME} | {"dockerfile": "dockerfile", "makefile": "makefile"}

# Neighbouring definitions share a block up to this size, and a larger one is divided into those inside it.
_BLOCK_CHARS = 1_200
_MAX_DEPTH = 4
_HEADING_CHARS = 60
# A line that belongs with the one below it, and one that belongs with those above it.
_LEADS = re.compile(r"\s*+(?:[#@]|//|/\*|\*|--)")
_TRAILS = re.compile(r"\s*+(?:[{})\]]|</|(?:end|else|elif|except|finally|fi|done|esac)\b|$)")


def language_of(name: str) -> str | None:
    """The language of a source file, or None if the name is not that of one."""
    path = PurePath(name.lower())
    return _LANGUAGES.get(path.suffix or path.name)


def read(data: bytes, language: str) -> Reading:
    """A source file."""
    return as_code(decode(data), language)


def as_code(text: str, language: str) -> Reading:
    """Text as blocks of code. In a long file each stands under its first line, and under those that enclose it."""
    lines = text.strip("\n").split("\n")
    if len(text) <= _BLOCK_CHARS:
        return Reading([_code(lines, language)], is_code=True)
    return Reading(list(_blocks(lines, language, 1)), is_code=True)


def _blocks(lines: Sequence[str], language: str, depth: int) -> Iterator[Block]:
    for part in _merged(_definitions(lines, inside=depth > 1)):
        named = (line for line in part if not _LEADS.match(line) and any(map(str.isalpha, line)))
        name = tidy(next(named, "")[:1000])[:_HEADING_CHARS].rstrip(" :{[(,") or f"Part {depth}"
        yield Block(kind="heading", text=name, level=depth)
        if _size(part) > _BLOCK_CHARS and depth < _MAX_DEPTH:
            yield from _blocks(part, language, depth + 1)
        else:
            yield _code(part, language)


def _definitions(lines: Sequence[str], *, inside: bool) -> list[list[str]]:
    """Divide lines at their least indentation, or, inside one definition, at the next."""
    indents = sorted({_indent(line) for line in lines if not _TRAILS.match(line)})
    margin = indents[1] if inside and len(indents) > 1 else min(indents, default=0)
    parts: list[list[str]] = [[]]
    for above, line in zip(["#", *lines], lines, strict=False):
        if _indent(line) == margin and not _TRAILS.match(line) and not _LEADS.match(above):
            parts.append([])
        parts[-1].append(line)
    return parts


def _merged(parts: Sequence[list[str]]) -> list[list[str]]:
    merged: list[list[str]] = []
    size = 0
    for part in parts:
        if not merged or size + _size(part) > _BLOCK_CHARS:
            merged.append([])
            size = 0
        merged[-1] += part
        size += _size(part)
    return merged


def _code(lines: Sequence[str], language: str) -> Block:
    return Block(kind="code", text="\n".join(lines).strip("\n"), info=language)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _size(lines: Sequence[str]) -> int:
    return sum(map(len, lines)) + len(lines)
