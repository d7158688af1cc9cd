"""The three ways to train members' modules. Each is one run of a Lightning Trainer."""
