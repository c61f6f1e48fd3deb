"""Training a network: two shards descend side by side, and their weights are averaged after every round."""

import math
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from clickwise.errors import UserError
from clickwise.kernels.jit import kernel
from clickwise.kernels.scalar import FEATURE_UNIT, uniforms
from clickwise.kernels.threads import together
from clickwise.models.config import NetworkConfig
from clickwise.models.network import Network
from clickwise.models.sequences import Sequences, link, workspace
from clickwise.models.wiring import Shape
from clickwise.training.backward import descend, learning
from clickwise.training.examples import Examples, losses, owners
from clickwise.training.initial import freedoms, initial_network

SHARDS, LANES = 2, 16
ROUND_ROWS = 4096
# A longer sequence is cut, so that one robot cannot hold up an epoch.
LONGEST = 512
import os

K = lambda n, d: float(os.environ.get(n, d))


@kernel
def _average_touched(first: Any, second: Any, first_touched: Any, second_touched: Any) -> None:
    for row in range(len(first)):
        if first_touched[row] | second_touched[row]:
            first_touched[row] = second_touched[row] = 0
            for column in range(first.shape[1]):
                first[row, column] = second[row, column] = (first[row, column] + second[row, column]) * np.float32(0.5)


class Descent:
    """Moves a network's weights. What it gives is their running average, which is steadier."""

    def __init__(self, start: Network, config: NetworkConfig, l2: float, shift: float, lanes: int = LANES) -> None:
        self.shape, self.states = start.shape, start.fresh().states
        self.nets = [start.fresh().net for _ in range(SHARDS)]
        self.works = [workspace(start.net, lanes, config.unfold) for _ in range(SHARDS)]
        self.learners = [learning(start.net, self.works[0].tape, *freedoms(start)) for _ in range(SHARDS)]
        self.average, self.rows = start.net.weights.copy(), 0
        adam = config.optimizer == "adam"
        for learner in self.learners:
            learner.schedule[0] = config.rate, 0.03 if adam else config.rate, l2, shift, adam, 0

    def epoch(self, data: Examples, sequences: Sequences, labels: np.ndarray, rows: int, memory: float) -> None:
        """One pass over `rows` rows. The average forgets over `memory` rows."""
        shards = [sequences._replace(starts=sequences.starts[shard::SHARDS].copy()) for shard in range(SHARDS)]
        rest = data.batch, labels, self.states.entries, self.states.payload
        cursors, round_rows = [0] * SHARDS, min(ROUND_ROWS, rows // 32 + 1)
        while True:
            parts = zip(self.nets, self.works, self.learners, shards, cursors, strict=True)
            results = together([partial(descend, *part[:4], *rest, part[4], round_rows) for part in parts])
            cursors, done = [cursor for cursor, _ in results], [count for _, count in results]
            if not sum(done):
                return
            self.rows += sum(done)
            mean = sum(net.weights * np.float32(count / sum(done)) for net, count in zip(self.nets, done, strict=True))
            moving = self.learners[0].speeds > 0
            for net in self.nets:
                np.copyto(net.weights, mean, where=moving)
            _average_touched(*(net.embeddings for net in self.nets), *(learner.touched for learner in self.learners))
            share = min(sum(done) / min(memory, K("EMA0", 0.3) * self.rows), 1)
            self.average += (self.nets[0].weights - self.average) * np.float32(share)

    def network(self, epochs: int) -> Network:
        if not (np.isfinite(self.average).all() and np.isfinite(self.nets[0].embeddings).all()):
            raise UserError("The network's weights overflowed. Lower `rate` under [network].")
        return Network(replace(self.shape, epochs=epochs), self.average, self.nets[0].embeddings)


def fit_network(
    data: Examples, shape: Shape, config: NetworkConfig, member: int, earlier: Network | None, warm: bool
) -> Network:
    """Stops at the best epoch on the rows to choose by; without any, after as many epochs as `earlier` had.

    A `warm` start goes on from `earlier`. A `member` of a bag, from 1, learns from a bootstrap sample of the users.
    """
    random = np.random.default_rng([data.seed, member, warm])
    start = earlier if earlier and warm else initial_network(data, shape, config, random)
    labels, shift = data.thinned(data.negative_rate)
    if member and K("BOOT", 1):
        poisson = np.cumsum([math.exp(-1) / math.factorial(count) for count in range(9)])
        labels = labels * np.searchsorted(poisson, uniforms(owners(data.batch), data.seed + member))[:, None].astype(
            "f4"
        )
    rows = np.flatnonzero(data.fit if shape.recurrent else data.fit & (labels[:, 1] > 0)).astype(np.int32)
    l2 = config.l2 if config.l2 is not None else K("L2", 30) / max(len(rows), 1)
    descent = Descent(start, config, l2, shift)
    sequences = link(start.net, data.batch, rows, True, descent.states.entries[:0], LONGEST)[0]
    choose = np.flatnonzero(data.choose).astype(np.int32)
    checks = link(start.net, data.batch, choose, True, descent.states.entries[:0])[0]
    epochs = config.epochs or (
        earlier.shape.epochs if earlier else int(np.clip(K("BUDGET", 2e6) // max(len(rows), 1), 2, 30))
    )
    if warm:
        epochs = int(K("WARM", 1))
        labels = labels * np.where(data.fresh, np.float32(K("FRESH", 2)), np.float32(1))[:, None]
    best, least = start, math.inf
    for epoch in range(1, epochs + 1):
        shuffled = sequences._replace(starts=sequences.starts[random.permutation(len(sequences.starts))])
        descent.epoch(data, shuffled, labels, len(rows), K("EMA", 0.5) * len(rows))
        network = descent.network(start.shape.epochs if warm else epoch)
        if config.epochs or not len(choose):
            best = network
        elif (loss := losses(data.labels[choose], network.run(data.batch, checks, True).logit[choose]).sum()) < least:
            best, least = network, loss
            if K("V", 0):
                print(epoch, loss / len(choose))
        elif epoch - best.shape.epochs > epoch // 4:
            break
    return best
