# Turn a rectified flow into a generator of one step, or of a few.
#
#   flowrun distill run=straight name=fast
#   flowrun distill run=straight steps=2
#   flowrun distill run=first method=consistency
defaults:
  - common
  - options/child
  - method: pairs
  - recipe: small
  - preset: distill_rf
  - trainer: null
  - pairs: null
  - student: null
  - _self_

steps: 1  # Number of function evaluations (NFE) for each sample. A consistency model can also take the other of 1 and 2.
model:
  steps: ${steps}  # The step count that the run stores. It follows steps=.
