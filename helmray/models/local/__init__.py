"""Runs transformers models in this process. Only `backend` can be imported without torch."""
