"""Flows: maps from the source, at t = 0, to the data, at t = 1."""
