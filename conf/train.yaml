# Fit a flow to data or to an energy.
#
#   flowrun train model=cnf data=moons
#   flowrun train model=cnf data=table data.path=rows.csv name=mine
#   flowrun train model=rf data=gaussians data@source=circles coupling=ot
#   flowrun train model=rf data=cifar10 recipe=paper
#   flowrun train task=translate data=images data.path=to source.path=from
#   flowrun train task=adapt data=table data.path=labeled.csv source.path=shifted.csv
#   flowrun train model=planar data=u1 model.depth=8 trainer.steps=2000
#
# Repeating a command resumes its run. The last line of output is the run's directory.
defaults:
  - common
  - options/new_run
  - kind@data: vector
  - kind@source: vector
  - data: moons
  - data@source: normal
  - task: generate
  - model: cnf
  - recipe: small
  - preset: ${model}_${kind@data}
  - trainer: null
  - sweep: null
  - _self_

seed: 0  # Random seed for weight initialization and batch sampling.
