"""Aggregation, intervals and comparisons, in Polars."""
