"""The cross-encoders, which score how well a text answers a query."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ragcore.models.downloads import MESSAGE_RERANKER, RERANKER, Download, LazyModel
from ragcore.models.local.bert import MAX_PAIR_TOKENS, MAX_QUERY_TOKENS, Bert, map_in_parallel


class Reranker:
    """A quantised cross-encoder; a text's score does not depend on the other texts in its batch."""

    def __init__(self, download: Download) -> None:
        self.name = download.files[0][0]
        self._bert = Bert(*download.fetch())

    def score(self, query: str, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a logit for each text: well below 0 if it is unrelated, and above 0 if it answers the query."""
        query_ids = self._bert.tokenize(query)[:MAX_QUERY_TOKENS]
        available_tokens = MAX_PAIR_TOKENS - len(query_ids)
        logits = map_in_parallel(
            lambda text: self._bert.run_inference(query_ids, self._bert.tokenize(text)[:available_tokens])[0], texts
        )
        return np.array(logits, dtype=np.float32)

    def count(self, text: str) -> int:
        """Return the number of tokens in the text, which determines the time to score it."""
        return len(self._bert.tokenize(text))


load_reranker = LazyModel(RERANKER, Reranker)
# Recall reads dozens of messages a request, so it has a model that is three times as fast.
load_message_reranker = LazyModel(MESSAGE_RERANKER, Reranker)
