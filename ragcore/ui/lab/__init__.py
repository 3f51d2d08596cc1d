"""The pieces of the Budget Lab page."""
