# @package _global_
# Rotates the first d columns of Simulate II, with the signal in the first four.
# Compare with data.shuffle=true; docs/reproduction.md explains.
defaults:
  - override /data: simulate2
  - override /projection: first_columns

data:
  shuffle: false
