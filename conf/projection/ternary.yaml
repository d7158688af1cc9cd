families: [ternary]
