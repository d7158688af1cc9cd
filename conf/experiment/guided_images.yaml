# @package _global_
# method=guided with a wider network, for data=mnist or data=fashion_mnist. With 60,000 rows a
# search would cost much and tell little, so it keeps one view, family and dimension.
defaults:
  - override /method: guided
  - override /projection: variance
  - override /data: mnist

preprocess:
  views: [raw]
  wild: null

model:
  hidden: 256

trainer:
  max_epochs: 20
  max_steps: null
  batch_size: 256
  lr: 0.003

weighting:
  folds: 2

averaging:
  min_dim: 200
  max_dim: 200
  refit_members: 6
