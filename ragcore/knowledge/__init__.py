"""Documents: reading, chunking, indexing and search."""
