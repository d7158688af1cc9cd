# docs/configuration.md explains every key. Later entries of this list win over earlier ones,
# and the command line wins over all.
defaults:
  - _self_
  - projection: ternary
  - weighting: elbo
  - method: paper
  - data: simulate4
  - logger: wandb
  - cluster: null
  - experiment: null
  - override hydra/launcher: stacked
  - override hydra/sweeper: grouped
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

seed: 0
shards: null

preprocess:
  scaling: standard
  clip: null
  screen: null

projection:
  dim: null
  replicate: 0
  a: 0.3

model:
  hidden: 32
  depth: 1
  activation: silu
  prior_std: 1.3
  fan_in_prior: false
  init_rho: -6.0

trainer:
  max_epochs: 1000
  max_steps: null
  batch_size: null
  lr: 0.1
  final_lr_ratio: 0.05
  mc_samples: 1
  kl_weight: 1.0
  kl_warmup: 0.0
  accelerator: auto
  engine: auto
  memory_gb: null

elbo:
  tolerance: 0.25
  max_samples: 512

weighting:
  folds: 5

averaging:
  refit: true
  rule: logits
  radius: null
  min_dim: 1
  max_dim: null
  search_members: null
  refit_members: null

hydra:
  # A single run is a sweep of one job, so that it too can resume and use any launcher.
  mode: MULTIRUN
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: ${hydra.run.dir}
    subdir: jobs
  output_subdir: null
  job:
    name: rpvbnn
  callbacks:
    average:
      _target_: rpvbnn.sweep.callback.AverageCallback
  help:
    app_name: rpvbnn train
    header: |
      Train Bayesian networks on projections of the data, and average them.

        rpvbnn train                                    the whole method on the default data
        rpvbnn train projection.dim=10                  one member
        rpvbnn train -m 'projection.dim=range(1,100)'   a sweep
        rpvbnn train data=file data.path=table.csv data.label=diagnosis method=guided
