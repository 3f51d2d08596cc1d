"""The pieces of the Chat page."""
