"""Suites, metrics, judges, budget sweeps and reports."""
