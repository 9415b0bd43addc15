"""Flows, the velocity fields and solvers that they are built from, and pretrained networks."""
