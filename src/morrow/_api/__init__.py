"""The public verbs. Wiring only."""
