# @package _global_
# The paper's baseline: one network on all features.
defaults:
  - override /projection: identity

trainer:
  lr: 0.01
