# @package _global_
# The defaults, in src/rpvbnn/settings.py, are those of the paper's method.
