"""Morrow inside other libraries: `morrow.adapters.fev`, `.sktime` and `.tfb`."""
