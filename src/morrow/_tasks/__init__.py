"""What is built on the engine: totals and imputation."""
