"""From blocks to stored chunks and their indexes."""
