# @package _global_
defaults:
  - file@data
  - _self_

data:
  name: gli_85
  path: data/GLI_85.mat

preprocess:
  screen: 100
