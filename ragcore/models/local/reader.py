"""The reader, which finds the sentence of a passage that contains a question's answer."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, chain, pairwise

import numpy as np
from numpy.typing import NDArray

from ragcore.models.downloads import READER, Download, LazyModel
from ragcore.models.local.bert import MAX_PAIR_TOKENS, MAX_QUERY_TOKENS, Bert, map_in_parallel

# The logit of a sentence that is empty, or beyond what the model can read.
_DEFAULT_LOGIT = -20.0
# The start of a long code block is enough to identify its topic.
_MAX_SENTENCE_TOKENS = 160


class Reader:
    """A quantised RoBERTa, trained to predict where an answer starts and ends."""

    def __init__(self, download: Download) -> None:
        self.name = download.files[0][0]
        self._bert = Bert(*download.fetch())

    def read(self, question: str, passages: Sequence[Sequence[str]]) -> list[NDArray[np.float32]]:
        """Return, for each sentence of each passage, the logit of the likeliest answer within it."""
        return map_in_parallel(
            partial(self._score_sentences, self._bert.tokenize(question)[:MAX_QUERY_TOKENS]), passages
        )

    def count(self, text: str) -> int:
        """Return the number of tokens that the text has in the middle of a passage."""
        return len(self._tokenize_sentence(text))

    def _score_sentences(self, question_ids: Sequence[int], sentences: Sequence[str]) -> NDArray[np.float32]:
        sentence_ids = list(map(self._tokenize_sentence, sentences))
        # RoBERTa expects two separators after the question.
        passage_ids = [self._bert.separator_id, *chain(*sentence_ids)][: MAX_PAIR_TOKENS - len(question_ids)]
        logits = self._bert.run_inference(question_ids, passage_ids)[len(question_ids) + 3 : -1]
        spans = (logits[start:end].T for start, end in pairwise(accumulate(map(len, sentence_ids), initial=0)))
        best_logits = [(np.maximum.accumulate(starts) + ends).max(initial=_DEFAULT_LOGIT) for starts, ends in spans]
        return np.array(best_logits, dtype=np.float32)

    def _tokenize_sentence(self, sentence: str) -> list[int]:
        return self._bert.tokenize(f" {sentence}")[:_MAX_SENTENCE_TOKENS]


load_reader = LazyModel(READER, Reader)
