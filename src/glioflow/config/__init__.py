"""The settings schema and its parsing."""
