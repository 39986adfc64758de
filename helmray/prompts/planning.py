"""From instances to queries, in pieces small enough to hold in memory."""

from collections.abc import Iterable, Iterator, Sequence

from helmray.prompts.adapter import Adapter
from helmray.prompts.methods import Trial
from helmray.prompts.window import Ruler, Window
from helmray.records import Instance, Query

# A shard closes after the instance that takes it past either size.
SHARD_QUERIES = 8192
SHARD_CHARACTERS = 32_000_000


def query_shards(
    families: Iterable[Sequence[Instance]], train: Sequence[Instance], adapter: Adapter, window: Window
) -> Iterator[list[Query]]:
    """A shard has all trials of its instances and of their copies. Within a trial, its order is HELM's."""
    ruler = Ruler(window)
    trials = [Trial(adapter, train, index, ruler) for index in range(adapter.trials)]
    shard: list[Query] = []
    characters = 0
    for family in families:
        queries = [query for instance in family for trial in trials for query in trial.queries(instance)]
        shard += queries
        characters += sum(len(query.request.prompt) for query in queries)
        if len(shard) >= SHARD_QUERIES or characters >= SHARD_CHARACTERS:
            yield shard
            shard, characters = [], 0
    if shard:
        yield shard
