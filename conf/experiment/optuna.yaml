# @package _global_
# A search by Optuna, on top of any data. Each trial is the whole method, judged on validation rows.
defaults:
  - override /hydra/sweeper: optuna

data:
  val_size: 0.2

hydra:
  sweeper:
    n_trials: 12
    params:
      trainer.lr: tag(log, interval(0.01, 0.3))
      model.hidden: choice(8, 16, 32)
