families: [principal, variance, supervised, sparse, rotation, principal_rotation]
