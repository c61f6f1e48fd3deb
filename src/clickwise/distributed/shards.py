"""What a worker holds: the counters, user history and recurrent states of one hash range of ids."""

from copy import deepcopy
from typing import Any, NamedTuple, Self

import numpy as np

from clickwise.distributed.counters import Notes, count_share, share_of
from clickwise.events.encoder import Encoder
from clickwise.events.records import SCORE, Batch
from clickwise.features.layout import Layout
from clickwise.features.pipeline import State, keyed_parts
from clickwise.kernels.jit import kernel
from clickwise.models.calibrator import Calibrator
from clickwise.models.stage import Packed, Scores, unpack
from clickwise.models.stream import Scorer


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
    """A Ray actor. Every share is given the same steps, in time order, and follows those of its own ids.

    Ray's arrays are read-only, and Numba would compile each kernel again for them. So they are copied.
    """

    def __init__(self, layout: Layout, index: int, count: int) -> None:
        self.layout, self.index, self.count = layout, index, count
        self.parts: dict[str, Any] = keyed_parts(layout)
        self.no_rows = Encoder(layout).no_rows()

    def ready(self) -> None:
        """It answers once Ray has started it."""

    def restore(self, part: str, state: State) -> None:
        self.parts[part].restore(deepcopy(state))

    def state(self, part: str, now: int) -> State:
        return self.parts[part].table.state(now)

    def count_keys(self, part: str, ids: np.ndarray, steps: np.ndarray) -> tuple[Cells, Notes]:
        x, steps = self._blank(steps), steps.copy()
        self.parts[part].reserve(steps)
        notes = count_share(self.parts[part], ids.copy(), steps, x, self.index, self.count)
        return Cells.of(x), notes

    def follow_users(self, part: str, ids: np.ndarray, steps: np.ndarray) -> Cells:
        x, users = self._blank(steps), ids[:, self.layout.fields.index("user")]
        steps = steps.compress((share_of.py_func(users, self.count) == self.index)[steps["row"]])
        if len(steps):
            self.parts[part].reserve(steps)
            self.parts[part].run(self.no_rows._replace(ids=ids.copy()), steps, x)
        return Cells.of(x)

    def take_stage(self, stage: Packed, states: list[State]) -> None:
        self.scorer = Scorer(unpack(deepcopy(stage)), Calibrator(len(self.layout.slots)))
        for network, state in zip(self.scorer.networks, states, strict=True):
            network.states.restore(deepcopy(state))

    def score(self, batch: Batch, advance: bool) -> Scores:
        return self.scorer.stage.score(deepcopy(batch), advance)

    def _blank(self, steps: np.ndarray) -> np.ndarray:
        return np.zeros((np.count_nonzero(steps["kind"] == SCORE), self.layout.width), np.int16)
