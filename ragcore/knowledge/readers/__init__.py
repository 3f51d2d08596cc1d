"""Turn the bytes of a file into blocks of plain text; `formats.read` is the way in."""
