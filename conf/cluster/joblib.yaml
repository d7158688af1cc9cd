# @package _global_
# Read with hydra/launcher=joblib.
hydra:
  launcher:
    # -1: a process for each GPU, or without any, for each core.
    n_jobs: -1
    batch_size: "1"
