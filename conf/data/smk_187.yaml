# @package _global_
defaults:
  - file@data
  - _self_

data:
  name: smk_187
  path: data/SMK_CAN_187.mat

preprocess:
  screen: 100
