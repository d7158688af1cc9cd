# Needs validation rows: data.val_size=0.2.
early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: val/log_loss
  patience: 50
