# @package _global_
# The values in config.yaml are those of the paper's method.
