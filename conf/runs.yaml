# List the runs, each below its parent.
#
#   flowrun runs
#   flowrun runs 'where=[model=cnf,kl<0.01]' sort=kl show=[field.width,seconds]
defaults:
  - common
  - options/output
  - _self_

where: []  # Filters on options, metrics, name or status, with =, !=, <, <=, > or >=.
sort: null  # Option or metric to sort by. A minus sign, as in -kl, sorts in descending order.
show: []  # Options and metrics to add as columns.
out: null  # Output .csv or .json file, which receives all options and metrics.
