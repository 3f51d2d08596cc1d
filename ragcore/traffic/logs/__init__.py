"""Logs of other apps' requests. Each source has a reader, `files.py` chooses among them, and all give `lines.py`."""
