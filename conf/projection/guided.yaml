families: [principal, variance, supervised, ridge, sparse, rotation, principal_rotation, linear, linear_mid, linear_supervised, lasso]
