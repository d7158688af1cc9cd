# @package _global_
# Read with hydra/launcher=submitit_slurm. trainer.accelerator=gpu asks for a GPU for each job.
shards: 8

hydra:
  launcher:
    cpus_per_task: 2
    mem_gb: 8
    timeout_min: 240
    # A job that runs out of time is queued again, and goes on from its checkpoint.
    max_num_timeout: 10
