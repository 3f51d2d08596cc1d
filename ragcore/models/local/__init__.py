"""The embedders, rerankers and reader that run on this machine."""
