_target_: hydra_plugins.rpvbnn_plugins.sweeper.GroupedSweeper
params: null
