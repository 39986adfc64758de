"""Holistic evaluation of language models on Ray."""
