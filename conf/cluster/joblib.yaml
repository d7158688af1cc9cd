# @package _global_
# Read with hydra/launcher=joblib.
hydra:
  launcher:
    n_jobs: -1
    batch_size: "1"
