"""The one training loop. `run` and `ranks` load no torch, so that models without a network stay light."""
