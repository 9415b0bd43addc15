# Data-parallel jobs, with one task for each GPU.
defaults:
  - slurm

nodes: 2
gpus_per_node: 4
tasks_per_node: ${.gpus_per_node}
mem_gb: 128
