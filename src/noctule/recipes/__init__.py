"""The methods. Each has a short module, and a TOML file beside it that holds its settings."""
