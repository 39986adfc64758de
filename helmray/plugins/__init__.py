"""Scenarios, metrics, perturbations and model back ends of the user's own."""
