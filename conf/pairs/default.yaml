# The pairs of reflow and distill. Each preset changes some of these values.
n: 131072  # Number of pairs.
origin: source  # End at which the solves start: source, or data to map real points back.
steps: null  # Number of network evaluations for each pair. With null, the parent's own solve is used.
solver: null  # Method for pairs.steps: euler, midpoint or multistep. The default is multistep, which is the most accurate.
tolerance: 1.0e-3  # Tolerance of an adaptive solve, for the worst row of each batch. Setting it selects that solve, unless pairs.steps is set too.
tail_fraction: 0.0  # Fraction of the pairs whose start in the normal source moves outward, by up to 4 standard deviations.
guidance: 0.0  # Guidance weight of a parent with labels. The child learns the guided flow.
