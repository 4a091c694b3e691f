"""Scores of any predictor on any windows, shared by `auto`, backtests and benchmarks."""
