"""One reader for every table format."""
