"""The operations that the commands, the figures and the Python API all call: train, reflow, evaluate."""
