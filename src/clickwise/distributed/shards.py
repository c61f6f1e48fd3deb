"""What a worker holds: the counters, user history and recurrent states of one hash range of ids."""

from copy import deepcopy
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from clickwise.distributed.counters import Notes, count_shard, shard_of
from clickwise.events.records import SCORE, Batch
from clickwise.features.coec import Coec
from clickwise.features.feature import Chunk, Feature
from clickwise.features.layout import Layout
from clickwise.features.pipeline import Fold, make_room
from clickwise.kernels.jit import kernel
from clickwise.models.calibrator import Calibrator
from clickwise.models.stage import Packed, Scores, unpack
from clickwise.models.stream import Scorer
from clickwise.state.stores import Scope, State


@kernel
def _write(written: np.ndarray, values: np.ndarray, cells: np.ndarray) -> None:
    taken = 0
    for byte in range(len(written)):
        for bit in range(8 if written[byte] else 0):
            if written[byte] >> bit & 1:
                cells[8 * byte + bit] = values[taken]
                taken += 1


class Cells(NamedTuple):
    """The features that one share wrote. They are a small part of each row, so the zeros do not travel."""

    written: np.ndarray  # A bit for each cell.
    values: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray) -> Self:
        written = x != 0
        return cls(np.packbits(written, bitorder="little"), x[written])

    def write(self, x: np.ndarray) -> None:
        _write(self.written, self.values, x.reshape(-1))


class Shard:
    """A Ray actor. Every shard is given the same steps, in time order, and follows those of its own ids.

    Ray's arrays are read-only, and Numba would compile each kernel again for them. So they are copied.
    """

    def __init__(self, layout: Layout, index: int, count: int) -> None:
        self.layout, self.index, self.count = layout, index, count
        self.fold = Fold(replace(layout, features=tuple(filter(is_distributed, layout.features))))

    def ready(self) -> None:
        """It answers once Ray has started it."""

    def restore(self, feature: str, table: str, state: State) -> None:
        self.fold.stores[feature][table].restore(deepcopy(state))

    def state(self, feature: str, table: str, now: int) -> State:
        return self.fold.stores[feature][table].state(now)

    def count_keys(self, feature: Coec, ids: np.ndarray, steps: np.ndarray) -> tuple[Cells, Notes]:
        chunk, stores = self._chunk(feature, ids, steps, steps.copy()), self.fold.stores[feature.name]
        own = feature.arrays(self.layout, self.layout.columns_of(feature), stores)
        notes = count_shard(own, stores["counts"].places, chunk, self.index, self.count)
        return Cells.of(chunk.x), notes

    def follow_users(self, feature: Feature, ids: np.ndarray, steps: np.ndarray) -> Cells:
        is_own = shard_of.py_func(ids[:, self.layout.fields.index("user")], self.count) == self.index
        chunk = self._chunk(feature, ids, steps, steps.compress(is_own[steps["row"]]))
        feature.start(self.layout, self.layout.columns_of(feature), self.fold.stores[feature.name])(chunk, {})
        return Cells.of(chunk.x)

    def take_stage(self, stage: Packed, states: list[State]) -> None:
        self.scorer = Scorer(unpack(deepcopy(stage)), Calibrator(len(self.layout.slots)))
        for network, state in zip(self.scorer.networks, states, strict=True):
            network.states.restore(deepcopy(state))

    def score(self, batch: Batch, advance: bool) -> Scores:
        return self.scorer.stage.score(deepcopy(batch), advance)

    def _chunk(self, feature: Feature, ids: np.ndarray, steps: np.ndarray, own_steps: np.ndarray) -> Chunk:
        make_room(self.fold.stores[feature.name], own_steps)
        x = np.zeros((np.count_nonzero(steps["kind"] == SCORE), self.layout.width), np.int16)
        return Chunk(self.fold.encoder.no_rows()._replace(ids=ids.copy()), own_steps, x)


def is_distributed(feature: Feature) -> bool:
    """Counters are, and so is any feature whose state is all users' own."""
    scopes = {store.scope for store in feature.stores().values()}
    return isinstance(feature, Coec) or (scopes == {Scope.USER} and not feature.needs() and not feature.SIGNALS)
