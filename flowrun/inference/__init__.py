"""Trained flows in the user's units: sampling, densities, transport, their files, and export."""
