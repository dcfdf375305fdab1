"""The methods. Each is a short module, and a TOML file beside it that holds its settings."""
