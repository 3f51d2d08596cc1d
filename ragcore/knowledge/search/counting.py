"""Noticing a question that needs every row of a table, of which a search finds only some."""

import re
from collections.abc import Mapping

from ragcore.knowledge.readers.tables import row_cells
from ragcore.knowledge.search.scoring import Candidate
from ragcore.text.words import extract_stems

_COUNT = re.compile(r"(?i)\b(?:how many|number of|count(?: of| the)?) ((?:\w+ ?){1,2})")
_SUM = re.compile(r"(?i)\b(total|sum|average|mean|median|altogether)\b")
_EVERY_ROW = re.compile(r"(?i)\b(?:the (?:most|least|\w{3,}est)|list|all|every)\b")
# With more matching rows than this, some would not be quoted.
_QUOTED_ROWS = 8


def needs_whole_table(question: str, odds: Mapping[Candidate, float]) -> bool:
    """Tell whether the best match is a row, and the question counts, adds or ranks all the rows that match as well."""
    if not odds or not (cells := row_cells((leader := max(odds, key=odds.__getitem__)).text)):
        return False
    rivals = sum(
        candidate.hit.chunk.source == leader.hit.chunk.source
        and candidate.signals["coverage"] >= leader.signals["coverage"]
        and not row_cells(candidate.text).keys().isdisjoint(cells)
        for candidate in odds
    )
    if asked := _COUNT.search(question) or _SUM.search(question):
        # The table may have done the counting, in a column such as "Days: 5" or "Total: 80".
        amounts = (f"{label} {cell}" for label, cell in cells.items() if re.match(r"\W?\d", cell))
        return rivals > 1 and extract_stems(asked[1]).isdisjoint(extract_stems(" ".join(amounts)))
    return rivals > _QUOTED_ROWS and bool(_EVERY_ROW.search(question))
