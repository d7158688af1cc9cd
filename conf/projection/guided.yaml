families:
  [principal, variance, supervised, ridge, sparse, rotation, principal_rotation,
   linear, linear_supervised, linear_shrunk, lasso]
