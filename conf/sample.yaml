# Draw samples.
#
#   flowrun sample run=mine n=1000 out=samples.csv
#   flowrun sample run=mine n=5000 out=samples.png steps=10 solver=multistep
#   flowrun sample run=mine where=[sex=Female] out=women.csv
#   flowrun sample run=posterior given=observed.csv n=1000 out=draws.csv
#   flowrun sample run=posterior given=observed.csv out=corner.png
defaults:
  - common
  - options/run
  - options/input
  - options/output
  - options/copies
  - options/extrapolation
  - solver: euler
  - _self_

n: null  # Number of samples. The default is 1,000 rows, 10,000 for a corner plot, or 64 images.
out: null  # Output .csv, .tsv, .parquet, .npy, .png or .pdf file, or a directory of images. The default is standard output, or an image grid in the run.
steps: null  # Number of network evaluations of a fixed-step solve. The default is an adaptive solve.
seed: 0  # Random seed for the source points.
log_prob: false  # Add the log-density of each sample as a column.
where: null  # Values that every row must have in categorical or discrete columns, such as [sex=Female,country=Peru].
given: null  # Table of conditions. Each of its rows gets n samples.
guidance: 0.0  # Guidance weight w, in (1 + w) v(label) - w v(no label).
