"""The data containers that every other package shares. No torch."""
