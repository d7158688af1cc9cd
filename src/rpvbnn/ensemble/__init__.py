"""From trained members to an averaged classifier: pure functions and frozen records."""
