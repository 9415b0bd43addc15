defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none
  - _self_

output_dir: outputs  # Directory that contains the runs.
device: auto  # Device to compute on: auto, cpu, cuda or cuda:N.

hydra:
  job:
    name: flowrun
  output_subdir: null
  sweep:
    dir: ${output_dir}/.sweeps/${now:%Y-%m-%d_%H-%M-%S-%f}
