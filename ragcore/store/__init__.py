"""SQLite, the record of everything that ragcore keeps."""
