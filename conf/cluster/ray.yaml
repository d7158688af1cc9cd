# @package _global_
# Read with hydra/launcher=ray. Starts a cluster on loopback, unless `address` names one.
shards: 8

hydra:
  launcher:
    ray:
      init:
        address: local
      remote:
        num_cpus: 1
        # null: 1 if the cluster has GPUs and trainer.accelerator allows them.
        num_gpus: null
