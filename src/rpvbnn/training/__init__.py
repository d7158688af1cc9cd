"""The one pipeline: from training rows, through two stages of members, to the model."""
