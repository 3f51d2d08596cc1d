"""The six steps of a turn, in order: understand, gather, fit, answer, check, remember."""
