"""Takes a model out of a results folder."""

from helmray.errors import unknown
from helmray.options import model_target
from helmray.pipeline.publish import publish
from helmray.store import Store


def remove_model(store: Store, name: str, delete_responses: bool = False) -> None:
    """Deleting covers every id that the name has had, except one that a model still in the tables uses."""
    runs, history = store.runs.all(), store.model_ids()
    known = {run.model for run in runs} | (set(history) if delete_responses else set())
    if name not in known and model_target(name) in known:
        name = model_target(name)
    if name not in known:
        raise unknown("model", name, sorted(known), store.files.shown(""))
    for run in runs:
        if run.model == name:
            store.runs.delete(run)
    publish(store)
    if delete_responses:
        own = history.get(name, set()) | {run.model_id for run in runs if run.model == name}
        for model_id in own - {run.model_id for run in runs if run.model != name}:
            store.delete_model(model_id)
