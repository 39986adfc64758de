"""The scenarios, one file a data set. Each file registers itself when `registry` imports it."""
