families: [supervised]
