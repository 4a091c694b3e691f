"""Morrow inside other libraries: `morrow.adapters.fev`, `.mlflow`, `.sktime` and `.tfb`."""
