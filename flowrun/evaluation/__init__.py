"""Metrics and plots of trained flows, with one evaluator for each task and kind of data."""
