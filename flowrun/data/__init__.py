"""Source and data distributions, the files that they are read from, and their transforms."""

from flowrun.data.distributions import Distribution, Energy

__all__ = ["Distribution", "Energy"]
