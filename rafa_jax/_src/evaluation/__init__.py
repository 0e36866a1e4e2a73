"""Metrics, the one evaluator, and reports."""
