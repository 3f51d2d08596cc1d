"""The context pipeline for other applications: their requests, their models' counts, and recall."""
