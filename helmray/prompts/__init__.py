"""Adaptation: from a scenario's instances to the requests that a model is sent."""
