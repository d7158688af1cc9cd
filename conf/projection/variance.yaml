families: [variance]
