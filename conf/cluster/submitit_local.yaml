# @package _global_
# Read with hydra/launcher=submitit_local. All shards start at once.
shards: 2

hydra:
  launcher:
    timeout_min: 10080
