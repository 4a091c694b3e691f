"""Morrow inside other libraries: `morrow.adapters.tfb` and `morrow.adapters.sktime`."""
