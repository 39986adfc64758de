"""What a run tells whoever is watching it."""


class Progress:
    """Shows nothing. The terminal's display is a subclass. Calls may come from any thread."""

    def stage(self, text: str) -> None:
        """The run as a whole has moved on."""

    def add(self, model: str, requests: int, cost: float) -> None:
        """A model has this much to do. Costs are in any unit, and serve to estimate the time left."""

    def status(self, model: str, text: str) -> None:
        """What the model is running on, or waiting for."""

    def advance(self, model: str, requests: int, cost: float) -> None:
        """Some of the model's requests are finished."""
