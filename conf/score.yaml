# Add the log-density of each row to a table.
#
#   flowrun score run=mine input=rows.csv out=scored.csv
defaults:
  - common
  - options/run
  - options/input
  - options/output
  - options/extrapolation
  - _self_

input: ???  # Input table with the run's columns, or images.
out: null  # Output .csv, .tsv, .parquet or .npy file. The default is CSV on standard output.
