families: [very_sparse]
