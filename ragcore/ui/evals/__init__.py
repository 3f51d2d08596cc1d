"""The pieces of the Evals page."""
