_target_: hydra_plugins.rpvbnn_plugins.launcher.StackedLauncher
# Processes on this machine. null: one for each GPU, or just this one.
workers: null
