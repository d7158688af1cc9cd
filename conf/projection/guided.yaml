families: [principal, variance, supervised, ridge, sparse, rotation, principal_rotation]
