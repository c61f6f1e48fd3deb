"""Training a network: two copies on each shard descend side by side, and are averaged after every round."""

import math
from functools import partial

import numpy as np
from msgspec.structs import replace

from clickwise.errors import UserError
from clickwise.kernels.jit import kernel
from clickwise.kernels.scalar import trailing_zeros, u64, uniforms
from clickwise.kernels.simd import LANES, load, store
from clickwise.kernels.threads import together
from clickwise.models.config import NetworkConfig
from clickwise.models.network.descent import descend, optimizer_for
from clickwise.models.network.layout import Shape
from clickwise.models.network.sequences import Sequences, link, workspace
from clickwise.models.network.stage import Network
from clickwise.models.stage import IMPRESSIONS
from clickwise.state.communicator import Communicator
from clickwise.training.examples import Examples, losses, owners
from clickwise.training.init import initial_network

COPIES, TRACKS = 2, 16
ROUND_ROWS = 4096
# A longer sequence is cut, so that one robot cannot hold up an epoch.
LONGEST = 512
# Unless they are stated: L2 is worth so many rows, and the epochs come to about so many rows, within bounds.
L2_ROWS, BUDGET_ROWS, MAX_EPOCHS, MAX_WARM_EPOCHS = 4, 1_500_000, 30, 4
# The running average forgets over this share of an epoch, and sooner at the start, when the weights move fast.
MEMORY, EARLY_MEMORY = 0.5, 0.3
# When a network goes on from an earlier one, the rows that are new to it count so many times.
FRESH_WEIGHT = 1.5
EMBEDDING_RATE = 0.03
Weighed = tuple[int, np.ndarray]  # Weights, after the number of rows that they have learned from.


@kernel
def _average_touched(
    first: np.ndarray, second: np.ndarray, first_touched: np.ndarray, second_touched: np.ndarray
) -> None:
    width = first.shape[1]
    for word in range(len(first_touched)):
        bits, first_touched[word], second_touched[word] = first_touched[word] | second_touched[word], 0, 0
        while bits:
            row, bits = 64 * word + np.int64(trailing_zeros(bits)), bits & (bits - u64(1))
            for at in range(row * width, (row + 1) * width, LANES):
                mean = (load(first, at) + load(second, at)) * 0.5
                store(first, at, mean)
                store(second, at, mean)


def _mean(parts: list[Weighed]) -> Weighed:
    total = sum(rows for rows, _ in parts)
    return total, sum(weights * np.float32(rows / max(total, 1)) for rows, weights in parts)  # type: ignore[return-value]


class Descent:
    """Moves a network's weights. What it gives is their running average, which is steadier."""

    def __init__(
        self,
        start: Network,
        config: NetworkConfig,
        l2: float,
        shift: float,
        communicator: Communicator,
        mean_step: bool,
    ) -> None:
        self.shape, self.communicator = start.shape, communicator
        self.copies = [start.fresh().flat._replace(embeddings=start.flat.embeddings.copy()) for _ in range(COPIES)]
        self.works = [workspace(start.flat, TRACKS, config.unfold) for _ in range(COPIES)]
        self.optimizers = [optimizer_for(start.shape, start.flat, work) for work in self.works]
        self.average, self.rows = start.flat.weights.copy(), 0
        adam = config.optimizer == "adam"
        rate = config.rate / TRACKS if mean_step and not adam else config.rate
        for optimizer in self.optimizers:
            optimizer.schedule[0] = rate, EMBEDDING_RATE if adam else config.rate, l2, shift, adam, 0

    def epoch(self, data: Examples, sequences: Sequences, labels: np.ndarray, rows: int) -> None:
        """One pass over the sequences, which have `rows` rows."""
        shares = [sequences._replace(starts=sequences.starts[first::COPIES].copy()) for first in range(COPIES)]
        parts = zip(self.copies, self.works, self.optimizers, shares, strict=True)
        runs = [partial(descend, *part, data.batch, labels) for part in parts]
        cursors, round_rows = [0] * COPIES, min(ROUND_ROWS, rows // 32 + 1)
        moving = self.optimizers[0].speeds > 0
        while True:
            results = together([partial(run, cursor, round_rows) for run, cursor in zip(runs, cursors, strict=True)])
            cursors = [cursor for cursor, _ in results]
            own = _mean([(count, copy.weights) for (_, count), copy in zip(results, self.copies, strict=True)])
            done, mean = self._over_shards(own)
            if not done:
                break
            self.rows += done
            for copy in self.copies:
                np.copyto(copy.weights, mean, where=moving)
            _average_touched(
                *(copy.embeddings for copy in self.copies), *(optimizer.touched for optimizer in self.optimizers)
            )
            share = min(done / min(MEMORY * rows, EARLY_MEMORY * self.rows), 1)
            self.average += (self.copies[0].weights - self.average) * np.float32(share)
        if self.communicator.size > 1 and self.copies[0].embeddings.size:
            mean = self._over_shards((1, self.copies[0].embeddings))[1]
            for copy in self.copies:
                copy.embeddings[:] = mean

    def _over_shards(self, own: Weighed) -> Weighed:
        if self.communicator.size == 1:
            return own
        shards = self.communicator.collect(own)
        return self.communicator.on_first(lambda: _mean(shards))

    def network(self, epochs: int) -> Network:
        if not (np.isfinite(self.average).all() and np.isfinite(self.copies[0].embeddings).all()):
            raise UserError("The network's weights overflowed. Lower `rate` under [network].")
        return Network(replace(self.shape, epochs=epochs), self.average, self.copies[0].embeddings.copy())


def bootstrap(data: Examples, member: int) -> np.ndarray:
    """How often each row's user is drawn: a Poisson number, with a mean of 1."""
    at_most = np.cumsum([math.exp(-1) / math.factorial(count) for count in range(9)])
    return np.searchsorted(at_most, uniforms(owners(data.batch), data.seed + member)).astype(np.float32)


def fit_network(
    data: Examples,
    shape: Shape,
    config: NetworkConfig,
    member: int,
    earlier: Network | None,
    warm: bool,
    mean_step: bool = False,
) -> Network:
    """Stops at the best epoch on the validation rows; without any, after as many epochs as `earlier` had.

    A `warm` start goes on from `earlier` for a few. A `member` of a bag, from 1, learns from a bootstrap sample.

    With `mean_step`, SGD moves the dense weights by the mean of the tracks' gradients. An id is in one track or few, so
    by their sum the dense weights would be thrown about at any rate that is high enough for the ids.
    """
    random, communicator = np.random.default_rng([data.seed, member, warm]), data.communicator
    if not (start := earlier if warm else None):
        start = Network(**communicator.on_first(lambda: initial_network(data, shape, config, random).arguments()))
    labels, shift = data.thinned(data.negative_rate)
    if member:
        labels = labels * bootstrap(data, member)[:, None]
    rows = np.flatnonzero(data.train if shape.recurrent else data.train & (labels[:, IMPRESSIONS] > 0)).astype(np.int32)
    count, validation = max(communicator.total(len(rows)), 1), np.flatnonzero(data.validation).astype(np.int32)
    l2 = L2_ROWS / count if config.l2 is None else config.l2
    descent = Descent(start, replace(config, rate=config.rate * data.pace), l2, shift, communicator, mean_step)
    sequences = link(start.flat, data.batch, rows, True, longest=LONGEST)[0]
    checks = link(start.flat, data.batch, validation, True)[0]
    epochs = config.epochs or (earlier.shape.epochs if earlier else min(max(BUDGET_ROWS // count, 1), MAX_EPOCHS))
    if warm:
        # Many passes over a small part of the past would trade what the rest has taught for that part's noise.
        epochs = min(epochs, max(round(MAX_WARM_EPOCHS * data.coverage), 1))
        labels = labels * np.where(data.fresh, np.float32(FRESH_WEIGHT), np.float32(1))[:, None]
    best, least, truth, stops_early = start, math.inf, data.labels[validation], data.count(data.validation) > 0
    for epoch in range(1, epochs + 1):
        shuffled = sequences._replace(starts=sequences.starts[random.permutation(len(sequences.starts))])
        descent.epoch(data, shuffled, labels, count)
        network = descent.network(start.shape.epochs if warm else epoch)
        if config.epochs or not stops_early:
            best = network
            continue
        logits = network.run(data.batch, checks, advance=True).logit[validation]
        if (loss := communicator.total(losses(truth, logits).sum())) < least:
            best, least = network, loss
        elif epoch - best.shape.epochs > epoch // 4:
            break
    return best
