name: tensorboard
# Further arguments of Lightning's TensorBoardLogger.
tensorboard: {}
