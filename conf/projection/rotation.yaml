families: [rotation]
