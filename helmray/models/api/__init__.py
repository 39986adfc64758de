"""Models behind an OpenAI-compatible API. Nothing here knows of Ray."""
