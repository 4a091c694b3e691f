"""Backtests and the benchmark protocols."""
