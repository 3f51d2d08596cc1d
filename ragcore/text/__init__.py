"""Text processing: words, stems, sentences, identifiers and language detection."""
