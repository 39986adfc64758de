"""Scorers, one file a family. Each file registers its scorers when `registry` imports it."""
