families:
  [variance, supervised, ridge, sparse, rotation, principal_rotation,
   linear_supervised, linear_shrunk, lasso]
