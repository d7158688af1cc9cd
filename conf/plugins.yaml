# Apart from config.yaml, whose own overrides would win over an experiment's.
defaults:
  - override /hydra/launcher: stacked
  - override /hydra/sweeper: grouped
