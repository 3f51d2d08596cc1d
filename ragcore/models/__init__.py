"""Chat providers, embedders and the reranker."""
