from dataclasses import replace
from pathlib import Path

from ragcore.knowledge.indexing.chunking import chunk
from ragcore.knowledge.readers.formats import read_file

SAMPLES = Path(__file__).parents[1] / "fixtures" / "documents"


def reading(name, source=None):
    """Read text or bytes, or else the sample file of that name."""
    data = (SAMPLES / name).read_bytes() if source is None else source
    contents = read_file(name, data.encode() if isinstance(data, str) else data)
    [document] = contents.documents.values()
    return replace(document, warnings=contents.warnings)


def texts(name, source=None):
    return [block.text for block in reading(name, source).blocks]


def chunks(name, source=None):
    read = reading(name, source)
    return chunk(read.blocks, name=name, title=read.title, edition=read.edition)


def units(name, source=None):
    """Each unit's text, with the texts of those that it needs."""
    return {
        piece.text[span.start : span.end]: [piece.text[piece.spans[n].start : piece.spans[n].end] for n in span.needs]
        for piece in chunks(name, source)
        for span in piece.spans
    }


def links(name, source=None):
    """The addresses of each unit that has any."""
    return {
        piece.text[span.start : span.end]: [(link.text, link.url) for link in span.links]
        for piece in chunks(name, source)
        for span in piece.spans
        if span.links
    }
