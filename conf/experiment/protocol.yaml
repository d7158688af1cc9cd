# @package _global_
# The paper's protocol, on top of any data: 'experiment=[mnist,protocol]'. The search has 32 hidden
# units (section VI-E), and the second stage's width is chosen (VI-F), here on validation rows.
model:
  hidden: 32

data:
  val_size: 0.1

hydra:
  sweeper:
    params:
      averaging.refit_hidden: 32,64,128
