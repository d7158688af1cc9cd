"""What a sweep stores. docs/clusters.md describes the format."""
