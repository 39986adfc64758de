"""Edits of an instance that should not change a good model's answer."""
