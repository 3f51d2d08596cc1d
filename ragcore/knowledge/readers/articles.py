"""Telling records that are articles from tables and configuration, and reading each as a document."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from statistics import fmean

from ragcore.errors import DocumentError
from ragcore.formatting import counted
from ragcore.knowledge.readers import markdown, markup
from ragcore.knowledge.readers.blocks import Block, Contents, Fields, Reading, numbered
from ragcore.knowledge.readers.encoding import tidy
from ragcore.knowledge.readers.fields import Record, edition_of, metadata_of
from ragcore.knowledge.readers.text import text_blocks

# Prose of this mean length makes an article. Beside columns of figures, as in a price list, it takes the second.
_LONG, _VERY_LONG = 150, 400
_SAMPLE_RECORDS, _SAMPLE_CHARS = 200, 4_000
_TITLE_CHARS, _KEY_CHARS = 200, 80
_COMPARED_FIELDS = 8
# What fields hold decides how they are read. These names only settle what that leaves open.
_TEXT_NAMES = {"body", "content", "text", "markdown", "html"}
# Exports keep the staff's remarks beside the published text, in fields whose names have one of these words.
_ANNOTATION_WORDS = {"internal", "private", "confidential", "secret", "note", "notes", "comment", "comments"}
_TITLE_NAMES = ("title", "headline", "question", "subject", "heading", "name")
_KEY_NAMES = ("id", "slug", "key", "number")

_HTML_BLOCK = re.compile(r"</(?:p|div|li|h\d|table|pre|ac:[\w-]+)>|<(?:p|br ?/?)>", re.IGNORECASE)
_HTML_INLINE = re.compile(r"</(?:a|b|i|em|strong|span|code)>|&(?:\w{2,8}|#\d{2,5});", re.IGNORECASE)
_MARKDOWN_BLOCK = re.compile(r"^(?:#{1,6} \S|```|\|? ?:?-{3,}:? ?\|)", re.MULTILINE)
_MARKDOWN_INLINE = re.compile(r"\*\*\S|\]\(\S|`\S")
_NOT_PROSE = re.compile(r"```.*?(?:```|\Z)|<pre.*?(?:</pre>|\Z)|<[^<>]*+>|&#?\w++;|(?<=\])\([^()]*+\)", re.DOTALL)
_SIGNS_OF_CODE = re.compile(r"[{}=\\_]|\$[({A-Za-z]|&&|;$|(?<!\S)--?[a-z]|(?<!\S)\.?/\w|\w\(", re.MULTILINE)
_FIGURE = re.compile(r"[^\w\s]? ?\d[\d,. ]*+%?")


@dataclass(frozen=True, kw_only=True)
class _Column:
    """One field, as a sample of the records has it."""

    name: str
    values: list[str]

    @property
    def words(self) -> list[str]:
        return _words(self.name)

    @property
    def length(self) -> float:
        return fmean(map(len, self.values))

    @property
    def is_prose(self) -> bool:
        return 2 * sum(map(_is_prose, self.values)) >= len(self.values)

    @property
    def is_marked_up(self) -> bool:
        marked = (
            _HTML_BLOCK.search(value) or ("\n" in value.strip() and _MARKDOWN_BLOCK.search(value))
            for value in self.values
        )
        return 2 * sum(map(bool, marked)) >= len(self.values)

    @property
    def ends_sentences(self) -> bool:
        return any(value.rstrip()[-1] in ".!?。" for value in self.values)

    @property
    def is_distinct(self) -> bool:
        return 2 * len(set(self.values)) > len(self.values)

    @property
    def is_figures(self) -> bool:
        return all(map(_FIGURE.fullmatch, self.values)) and not set(self.words) & set(_KEY_NAMES)


def read(records: Sequence[Record], chosen: Fields) -> Contents | None:
    """Read each record as a document, by the fields that were chosen or else found. None if they are no articles."""
    names = field_names(records)
    if absent := [name for name in (chosen.title, *(chosen.text or ())) if name and name not in names]:
        raise DocumentError(f'It has no field "{absent[0]}". Choose among its fields: {", ".join(names[:30])}.')
    sample = records[:: len(records) // _SAMPLE_RECORDS + 1]
    columns = [column for column in _columns(sample) if column.name != chosen.title]
    text = _text_fields(columns, sample, bool(chosen.title)) if chosen.text is None else chosen.text
    if not text:
        return None
    title = _title_field([c for c in columns if c.name not in text]) if chosen.title is None else chosen.title
    annotations = _find_annotation_fields(records, text) if chosen.text is None else []
    text = tuple(name for name in text if name not in annotations)
    records = [{name: value for name, value in record.items() if name not in annotations} for record in records]
    usual = set(text)
    key = _key_field(records, names) or title
    documents: dict[str, Reading] = {}
    empty, others = [], Counter[str]()
    for number, record in enumerate(records, 1):
        # A field that is short in most records may be long in this one.
        extra = [name for name in record if chosen.text is None and name not in usual and _is_long(record[name])]
        reading = _article(record, title, usual.union(extra))
        if not reading.blocks:
            empty.append(number)
            continue
        others.update(extra)
        name = tidy(str(record.get(key, "")))[:_KEY_CHARS] or str(number)
        while name in documents:
            name = f"{name} ({number})"
        documents[name if len(records) > 1 else ""] = reading
    fields = Fields(title=title, text=(*text, *others))
    warnings = [f"Not read, for lack of text: {numbered('record', empty)}."] if empty else []
    warnings += [
        f'The field "{name}" was not read, since it may be private. To read it, choose it as a text field.'
        for name in annotations
    ]
    return Contents(
        documents=documents,
        read_as=_described(len(documents), fields),
        fields=fields,
        single_record_key=tidy(str(records[0].get(key, "")))[:_KEY_CHARS] if len(records) == 1 else "",
        warnings=tuple(warnings),
    )


def field_names(records: Sequence[Record]) -> list[str]:
    """List the fields of all the records, in the order in which they appear."""
    return list(dict.fromkeys(name for record in records for name in record if name))


def _columns(records: Sequence[Record]) -> list[_Column]:
    values: dict[str, list[str]] = {}
    for record in records:
        for name, value in record.items():
            if name and (text := _as_text(value)).strip():
                values.setdefault(name, []).append(text[:_SAMPLE_CHARS])
    return [_Column(name=name, values=own) for name, own in values.items()]


def _text_fields(columns: Sequence[_Column], records: Sequence[Record], is_titled: bool) -> tuple[str, ...]:
    """The fields that hold articles' text; none if the records are a table or configuration."""
    least = _VERY_LONG if any(column.is_figures for column in columns) and len(records) > 1 else _LONG
    title = _title_field([column for column in columns if column.length < _LONG])
    # A package's or a service's name is an identifier.
    is_titled = is_titled or any(c.name == title and (title != "name" or _are_titles(c.values)) for c in columns)
    named = [c for c in columns if c.words[-1:] and c.words[-1] in _TEXT_NAMES and "." not in c.name and c.is_prose]
    # A short text counts only as a field of its own, and not as one such as "button_text".
    plain = [c for c in named if len(c.words) == 1 and is_titled and c.ends_sentences]
    # Programs and build steps have names too.
    is_headed = is_titled and "name" not in _words(title)
    if len(records) == 1 and is_headed:
        # One record is no table, so its text need not be long.
        plain += [c for c in columns if c.name != title and c.is_prose and c.ends_sentences]
    found = [c for c in columns if c.is_marked_up or (c.is_prose and c.length >= least) or c in plain]
    if not is_headed:
        # A script's comments look like headings.
        found = [c for c in found if c.is_prose or _HTML_BLOCK.search(c.values[0]) or c.name.lower() in _TEXT_NAMES]
    if 2 * sum(any(record.get(c.name) for c in found) for record in records) < len(records):
        return ()
    if len(records) == 1 and not any(column in named for column in found):
        # Configuration may hold a long description, among much else or with no title.
        bulk = sum(len(_as_text(records[0][column.name])) for column in found)
        whole = sum(len(name) + len(_as_text(value)) for name, value in records[0].items())
        is_page = any(column.is_marked_up and (is_titled or "." not in column.name) for column in found)
        if bulk < whole / (4 if is_page else 2) or not (is_titled or is_page):
            return ()
    return tuple(column.name for column in found)


def _find_annotation_fields(records: Sequence[Record], text_fields: Sequence[str]) -> list[str]:
    """Return the long fields that are named as remarks on an article, unless they are all the text that it has."""
    named = [name for name in field_names(records) if _ANNOTATION_WORDS.intersection(_words(name))]
    if set(text_fields) <= set(named):
        return []
    return [name for name in named if name in text_fields or any(_is_long(record.get(name, "")) for record in records)]


def _title_field(columns: Sequence[_Column]) -> str:
    """The field that best names each record: one called a title, or else the first that reads like one."""
    lines = [c for c in columns if c.length <= _TITLE_CHARS and c.is_distinct and not c.is_figures]
    for name in _TITLE_NAMES:
        # An author's or a section's name is not the record's own.
        named = [c for c in lines if c.words == [name] or (name in c.words and name != "name")]
        if named:
            return min(named, key=lambda column: len(column.words)).name
    titles = [column for column in lines if "." not in column.name and _are_titles(column.values)]
    phrases = [column for column in titles if any(" " in value for value in column.values)]
    return next((column.name for column in phrases or titles), "")


def _are_titles(texts: Sequence[str]) -> bool:
    """Whether most of the texts are words, and not identifiers or addresses."""
    words = [text for text in texts if 2 * sum(map(str.isalpha, text)) > len(text) and not text[0].islower()]
    return 2 * sum(not re.search(r"[_@]|://", text) for text in words) > len(texts)


def _key_field(records: Sequence[Record], names: Sequence[str]) -> str:
    """The field that tells every record from the others, and will still do so in the next export."""
    for name in names:
        words = _words(name)
        if "." not in name and words[-1:] and words[-1] in _KEY_NAMES:
            keys = {_as_text(record.get(name, "")) for record in records} - {""}
            if len(keys) == len(records):
                return name
    return ""


def _article(record: Record, title: str, text: Set[str]) -> Reading:
    bodies = {name: _blocks(_as_text(value)) for name, value in record.items() if name in text}
    blocks: list[Block] = []
    for name, body in (distinct := _without_copies(bodies)).items():
        if len(distinct) > 1 and not set(_words(name)) & _TEXT_NAMES:
            heading = Block(kind="heading", text=tidy(re.sub(r"[._]", " ", name)).capitalize(), level=1)
            body = [heading, *(replace(b, level=b.level + 1) if b.kind == "heading" else b for b in body)]
        blocks += body
    metadata = metadata_of({name: value for name, value in record.items() if name not in text})
    stated = _as_text(record.get(title, ""))
    if _HTML_INLINE.search(stated):
        stated = markup.parse(stated).text_content()
    return Reading(blocks, title=tidy(stated), edition=edition_of(metadata), metadata=metadata)


def _without_copies(bodies: dict[str, list[Block]]) -> dict[str, list[Block]]:
    """Leave out a field that repeats another, as an excerpt or a plain copy of HTML does."""
    if not 1 < len(bodies) <= _COMPARED_FIELDS:
        return {name: body for name, body in bodies.items() if body}
    words = {name: set(re.findall(r"\w+", " ".join(block.text for block in body))) for name, body in bodies.items()}
    kept: list[str] = []
    for name in sorted(bodies, key=lambda name: (-len(bodies[name]), -len(words[name]))):
        if words[name] and not any(words[name] <= words[other] for other in kept):
            kept.append(name)
    return {name: body for name, body in bodies.items() if name in kept}


def _blocks(text: str) -> list[Block]:
    """Read a field as HTML, Markdown or plain text, whichever it is."""
    text = re.sub("\r\n?", "\n", text.encode(errors="replace").decode())
    is_markdown = _MARKDOWN_BLOCK.search(text) and not text.lstrip().startswith("<")
    if _HTML_BLOCK.search(text) and not is_markdown:
        blocks = markup.walk(markup.parse(text))
    elif is_markdown or _MARKDOWN_INLINE.search(text) or _HTML_INLINE.search(text):
        blocks = markdown.read_text(text).blocks
    else:
        blocks = text_blocks(text)
    return [block for block in blocks if block.text.strip()]


def _words(name: str) -> list[str]:
    """The words of a field's name, however they are joined."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]


def _as_text(value: str | list[str]) -> str:
    """A list is paragraphs if its items are sentences, and otherwise a line of tags."""
    if isinstance(value, str):
        return value
    return ("\n\n" if any(item.rstrip().endswith((".", "。", ">")) for item in value) else ",").join(value)


def _is_long(value: str | list[str]) -> bool:
    return len(text := _as_text(value)) > _VERY_LONG and _is_prose(text[:_SAMPLE_CHARS])


def _is_prose(text: str) -> bool:
    """Whether a text is sentences, apart from its markup, and not a script, a query or a key."""
    text = _NOT_PROSE.sub(" ", text)
    size, letters = len("".join(text.split())), sum(map(str.isalpha, text))
    # Chinese and Japanese are written without spaces.
    has_words = len(text.split()) > max(2, size / 20) or (not text.isascii() and size > 8)
    return has_words and 2 * letters > size and len(_SIGNS_OF_CODE.findall(text)) < max(2, size / 60)


def _described(count: int, fields: Fields) -> str:
    title = f'the title from "{fields.title}"' if fields.title else "no title field"
    text = " and ".join(f'"{name}"' for name in (fields.text or ())[:5])
    return f"{counted(count, 'article')}, with {title} and the text from {text}"
