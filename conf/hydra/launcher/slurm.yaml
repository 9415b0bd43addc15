# One GPU for each job.
defaults:
  - submitit_slurm

gpus_per_node: 1
cpus_per_task: 4
mem_gb: 32
timeout_min: 240  # A longer job saves a checkpoint and is requeued.
max_num_timeout: 200
name: flowrun
