"""The pieces of the Documents page."""
