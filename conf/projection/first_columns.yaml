families: [first_columns]
