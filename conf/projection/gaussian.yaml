families: [gaussian]
