"""Couplings: the ways to pair source points with data points in a training batch."""
