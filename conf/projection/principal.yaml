families: [principal]
