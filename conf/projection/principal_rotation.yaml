families: [principal_rotation]
