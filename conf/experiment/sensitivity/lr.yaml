# @package _global_
# A study of the paper's method over the learning rate, on five splits.
data:
  val_size: 0.2

hydra:
  sweeper:
    params:
      trainer.lr: 0.01,0.03,0.1,0.3
      seed: range(5)
