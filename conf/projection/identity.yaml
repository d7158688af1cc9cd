families: [identity]
