name: wandb
mode: offline
project: rpvbnn
entity: null
tags: []
