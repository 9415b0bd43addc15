# Compare runs on one self-contained HTML page.
#
#   flowrun report
#   flowrun report runs=[mine,straight] out=two.html
#   flowrun report 'where=[model=cnf,kl<0.01]' pictures=false
#
# A page holds up to 100 runs, and 100 MB of their plots and loss histories.
defaults:
  - common
  - options/output
  - _self_

runs: []  # Runs to include, as names under output_dir or as directories. The default is all of them.
where: []  # Filters that the runs must pass, as in `flowrun runs`.
chains: true  # Include the ancestors and the descendants of each selected run.
pictures: true  # Include the plots of each run. With false, the page is much smaller.
out: null  # Output .html file. The default is report.html in output_dir.
