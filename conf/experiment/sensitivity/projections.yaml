# @package _global_
# A study of the paper's method over the number of projections in the search, on five splits.
data:
  val_size: 0.2

hydra:
  sweeper:
    params:
      averaging.search_members: 8,16,64,128
      seed: range(5)
