"""The one network: dense layers, then tanh or GRU cells that step through each sequence's rows."""

from functools import partial
from typing import Any

import msgspec
import numpy as np

from clickwise.events.records import Batch
from clickwise.kernels.jit import kernel
from clickwise.kernels.threads import together
from clickwise.models.network.forward import forward
from clickwise.models.network.parameters import IDLE, Shape, wire
from clickwise.models.network.sequences import STATE, Sequences, carry_states, link, plan_block, workspace
from clickwise.models.stage import Packed, Scores, Stage
from clickwise.state.table import HashTable

LANES, WAVES = 32, 3
# From this many rows on, two threads share the sequences.
PARALLEL_ROWS = 8192


@kernel
def _score(
    net: Any, work: Any, sequences: Any, batch: Any, states: Any, payload: Any, advance: bool, quality: Any, logit: Any
) -> None:
    head, cursor = net.head[0], np.int64(0)
    while True:
        count, cursor = plan_block(head, work, sequences, cursor, batch.context, batch.x, states, payload, advance)
        if count == 0:
            return
        forward(net, work, batch, count)
        carry_states(head, work, count, states, payload, advance)
        for index in range(count):
            row = work.plan[index].row
            quality[row], logit[row] = work.outputs[index, 0], work.outputs[index, 1]


class Network(Stage):
    def __init__(self, shape: Shape | Packed, weights: np.ndarray, embeddings: np.ndarray) -> None:
        self.shape = msgspec.convert(shape, Shape)
        self.net = wire(self.shape)._replace(embeddings=embeddings)  # They are large, so copies share them.
        self.net.weights[:] = weights
        size = int(self.net.head["state_size"][0])
        self.states = HashTable(STATE, lambda entries, now: now - entries["stamp"] <= IDLE, size)
        self.workspaces = [workspace(self.net, LANES, WAVES) for _ in range(2)]

    def arguments(self) -> Packed:
        return {
            "shape": msgspec.to_builtins(self.shape),
            "weights": self.net.weights,
            "embeddings": self.net.embeddings,
        }

    def switch_off_state(self) -> None:
        """Score every row as the head of its sequence, as Zhang 2014 does to show what the state is worth."""
        self.net.head["idle"] = -1

    def score(self, batch: Batch, advance: bool) -> Scores:
        count, table = len(batch.x), self.states
        if advance and count and self.shape.recurrent:
            table.reserve(count, batch.context["now"][0])
        sequences, added = link(self.net, batch, np.arange(count, dtype=np.int32), advance, table.entries)
        table.used += added
        return self.run(batch, sequences, advance)

    def run(self, batch: Batch, sequences: Sequences, advance: bool) -> Scores:
        """Score the rows of these sequences. The other rows' scores are undefined."""
        scores = Scores(np.empty(len(batch.x), np.float32), np.empty(len(batch.x), np.float32))
        rest = batch, self.states.entries, self.states.payload, advance, *scores
        if len(batch.x) < PARALLEL_ROWS:
            _score(self.net, self.workspaces[0], sequences, *rest)
        else:
            halves = [sequences._replace(starts=sequences.starts[first::2].copy()) for first in range(2)]
            together([partial(_score, self.net, *pair, *rest) for pair in zip(self.workspaces, halves, strict=True)])
        return scores
