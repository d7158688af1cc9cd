families: [sparse]
