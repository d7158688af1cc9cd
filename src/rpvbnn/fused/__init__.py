"""The CPU and GPU engines, which train plain `BayesMLP`s by hand-derived gradients."""
