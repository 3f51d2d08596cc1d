"""Budget Lab: how much context a suite needs, and what cutting it costs."""
