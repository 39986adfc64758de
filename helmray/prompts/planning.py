"""From drawn instances to queries, in pieces small enough to hold in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from helmray.perturbations.perturbation import Edit, with_copies
from helmray.prompts.adapter import Adapter
from helmray.prompts.methods import Trial
from helmray.prompts.sampling import draw_examples
from helmray.prompts.window import Ruler, Window
from helmray.records import Instance, Query

# A shard closes after the instance that takes it past either size.
SHARD_QUERIES = 8192
SHARD_CHARACTERS = 32_000_000


@dataclass(frozen=True)
class Draw:
    """What a task takes from its data. The queries follow from this and a window, on any machine."""

    adapter: Adapter
    sample: Sequence[Instance]
    # For each trial.
    examples: Sequence[Sequence[Instance]]
    # Each perturbation's name and edit.
    edits: Sequence[tuple[str, Edit]] = ()
    keep_unchanged_copies: bool = False

    @classmethod
    def of(cls, adapter: Adapter, train: Sequence[Instance], sample: Sequence[Instance]) -> "Draw":
        examples = [draw_examples(train, adapter.max_train_instances, trial) for trial in range(adapter.trials)]
        return cls(adapter, sample, examples)

    def pieces(self, size: int) -> Iterator["Draw"]:
        return (replace(self, sample=self.sample[start : start + size]) for start in range(0, len(self.sample), size))

    def shards(self, window: Window) -> Iterator[list[Query]]:
        """A shard has all trials of its instances and of their copies. Within a trial, its order is HELM's."""
        ruler = Ruler(window)
        trials = [Trial(self.adapter, examples, index, ruler) for index, examples in enumerate(self.examples)]
        shard: list[Query] = []
        characters = 0
        for family in with_copies(self.sample, self.edits, self.keep_unchanged_copies):
            queries = [query for instance in family for trial in trials for query in trial.queries(instance)]
            shard += queries
            characters += sum(len(query.request.prompt) for query in queries)
            if len(shard) >= SHARD_QUERIES or characters >= SHARD_CHARACTERS:
                yield shard
                shard, characters = [], 0
        if shard:
            yield shard
