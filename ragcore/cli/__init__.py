"""The `ragcore` command."""
