"""Stacks of Bayes-by-backprop networks, their ELBO, and the engines that fit them."""
