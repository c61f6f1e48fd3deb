"""The one network: dense layers, then recurrent ones that step through each sequence's rows."""

from functools import partial

import msgspec
import numpy as np

from clickwise.events.records import Batch
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.prepared import Call, Prepared
from clickwise.kernels.threads import together, usable_threads
from clickwise.models.network.layout import IDLE, Shape, lay_out
from clickwise.models.network.passes import forward
from clickwise.models.network.records import FlatNetwork, Workspace
from clickwise.models.network.sequences import (
    STATE,
    Sequences,
    States,
    bound_link,
    carry_states,
    link,
    plan_minibatch,
    workspace,
)
from clickwise.models.stage import Packed, Scores, Stage, blank_scores
from clickwise.state.stores import Scope
from clickwise.state.table import HashTable

TRACKS, TIME_STEPS = 32, 3
# Threads share the sequences, if each gets so many rows.
THREAD_ROWS = 4096


@fixed_kernel
def _score(
    network: FlatNetwork, work: Workspace, sequences: Sequences, batch: Batch, states: States, advance: bool,
    scores: Scores,
) -> None:  # fmt: skip
    layout, cursor = network.layout[0], np.int64(0)
    while True:
        count, cursor = plan_minibatch(layout, work, sequences, cursor, batch, states, advance)
        if count == 0:
            return
        forward(network, work, batch, count)
        carry_states(layout, work, count, states, advance)
        for index in range(count):
            row, out = work.plan[index].row, work.outputs[index]
            scores.quality[row], scores.logit[row] = out.quality, out.logit


class Network(Stage):
    def __init__(self, shape: Shape | Packed, weights: np.ndarray, embeddings: np.ndarray) -> None:
        self.shape = msgspec.convert(shape, Shape)
        self.flat = lay_out(self.shape)._replace(embeddings=embeddings)  # They are large, so copies share them.
        self.flat.weights[:] = weights
        size = int(self.flat.layout["state_size"][0])
        scope = Scope.USER if self.shape.sequence.startswith("user") else Scope.ENTITY
        self.states = HashTable(STATE, scope, IDLE, width=size)
        self.workspaces = [workspace(self.flat, TRACKS, TIME_STEPS)]

    def arguments(self) -> Packed:
        return {
            "shape": msgspec.to_builtins(self.shape),
            "weights": self.flat.weights,
            "embeddings": self.flat.embeddings,
        }

    def switch_off_state(self) -> None:
        """Score every row as the head of its sequence, as Zhang 2014 does to show what the state is worth."""
        self.flat.layout["idle"] = -1

    def prepare(self, batch: Batch, advance: bool) -> Prepared[Scores]:
        scores = blank_scores(count := len(batch.x))
        if advance or count >= 2 * THREAD_ROWS:  # What is to be done is then known only as it runs.
            return Prepared([partial(self._link_and_run, batch, advance, scores)], scores)
        linking, sequences = bound_link(self.flat, batch, np.arange(count, dtype=np.int32), False, self.states.entries)
        return Prepared([linking, *self._shares(batch, sequences, False, scores)], scores)

    def run(self, batch: Batch, sequences: Sequences, advance: bool) -> Scores:
        """Score the rows of these sequences. The other rows' scores are undefined."""
        together(self._shares(batch, sequences, advance, scores := blank_scores(len(batch.x))))
        return scores

    def _link_and_run(self, batch: Batch, advance: bool, scores: Scores) -> None:
        rows, table = np.arange(len(batch.x), dtype=np.int32), self.states
        if advance and len(rows) and self.shape.recurrent and table.lacks(len(rows)):
            # Counting the sequences costs less than room for a state for each row.
            table.reserve(len(link(self.flat, batch, rows, True)[0].starts), batch.context["now"][0])
        sequences, added = link(self.flat, batch, rows, advance, table.entries)
        if added:
            table.used[0] += added
        together(self._shares(batch, sequences, advance, scores))

    def _shares(self, batch: Batch, sequences: Sequences, advance: bool, scores: Scores) -> list[Call]:
        """A call for each thread."""
        shares = [sequences]
        if len(batch.x) >= 2 * THREAD_ROWS:
            threads = min(len(batch.x) // THREAD_ROWS, usable_threads())
            self.workspaces += (workspace(self.flat, TRACKS, TIME_STEPS) for _ in range(threads - len(self.workspaces)))
            shares = [sequences._replace(starts=sequences.starts[first::threads].copy()) for first in range(threads)]
        rest = batch, States(self.states.entries, self.states.payload), advance, scores
        return [_score.bound(self.flat, *pair, *rest) for pair in zip(self.workspaces, shares, strict=False)]
