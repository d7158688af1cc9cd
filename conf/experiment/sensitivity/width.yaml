# @package _global_
# A study of the paper's method over the width of both stages, on five splits.
data:
  val_size: 0.2

hydra:
  sweeper:
    params:
      model.hidden: 8,16,32,64
      seed: range(5)
