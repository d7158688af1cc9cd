"""Tables as particular tools write them. dialects.toml lists the tools."""
