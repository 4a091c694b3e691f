"""Parquet files, one or a folder of them, read in pieces when they are too large to hold."""
