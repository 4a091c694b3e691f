"""The ways in which people write time."""
