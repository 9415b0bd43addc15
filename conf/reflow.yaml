# Straighten a rectified flow by fitting the next one to its pairs.
#
#   flowrun reflow run=mine name=straight
#   flowrun reflow run=mine k=3 pairs.n=500000
defaults:
  - common
  - options/child
  - recipe: small
  - preset: reflow_rf
  - trainer: null
  - pairs: null
  - student: null
  - _self_

k: null  # Create every missing stage up to the k-rectified flow. The default is the next stage only.
