families: [ridge]
