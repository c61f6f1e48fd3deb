"""Two epochs of a tanh RNN and of the default GRU, against the same networks in PyTorch at its best batch size."""

import argparse

import numpy as np
import polars as pl
import torch
from torch import nn

from benchmarks.cases import simulated
from benchmarks.timing import alternate, show_race
from clickwise.config import make_config
from clickwise.models.network.stage import Network
from clickwise.training.examples import Examples, losses, owners
from clickwise.training.recipes import MODELS
from clickwise.training.sgd import LONGEST
from clickwise.training.trainer import Trainer
from clickwise.training.training_set import open_training_set

EPOCHS = 2
# Users in a batch, and the rate that suits it.
BATCHES = {64: 0.003, 256: 0.006, 1024: 0.01}
# A batch size counts if its log loss is within this share of that of the best one.
SAME_LOSS = 0.005


class Twin(nn.Module):
    """Ours, layer for layer, but that position only adds to the log odds."""

    def __init__(self, ours: Network) -> None:
        super().__init__()
        shape, (*dense, (cell, units)) = ours.shape, ours.shape.layers
        self.skip, width = shape.skip_column, dense[0][1] if dense else shape.features
        self.dense = nn.Sequential(nn.Linear(shape.features, width), nn.ReLU()) if dense else nn.Identity()
        self.ids = (
            nn.EmbeddingBag(shape.embedding_rows, units, mode="sum", sparse=True) if shape.embedding_rows else None
        )
        self.cell = (nn.GRU if cell == "gru" else nn.RNN)(width + units * bool(self.ids), units)
        self.out = nn.Linear(units + (width + shape.features) * bool(dense), 1)
        self.slots = nn.Embedding(shape.slots, 1)
        nn.init.zeros_(self.out.weight)
        if self.ids:
            nn.init.zeros_(self.ids.weight)

    def forward(self, x: torch.Tensor, tokens: torch.Tensor, slots: torch.Tensor, start: torch.Tensor) -> torch.Tensor:
        inputs = self.dense(x)
        if self.ids:
            inputs = torch.cat([inputs, self.ids(tokens.flatten(0, 1)).unflatten(0, x.shape[:2])], 2)
        states = self.cell(inputs)[0]
        seen = torch.cat([x, inputs, states], 2) if self.skip >= 0 else states
        return (self.out(seen) + self.slots(slots)).squeeze(2) + start


def batches(data: Examples, rows: np.ndarray, users: int) -> list[torch.Tensor]:
    """Row numbers as [step, sequence], padded with -1. Sequences of like length go together, so there is little."""
    frame = pl.DataFrame({"row": rows, "owner": owners(data.batch)[rows]})
    pieces = frame.group_by("owner", piece=pl.int_range(pl.len()).over("owner") // LONGEST).agg("row")["row"]
    ordered = pieces.gather(pieces.list.len().arg_sort())
    parts = (ordered.slice(first, users) for first in range(0, len(ordered), users))
    padded = (part.list.gather(range(len(part[-1])), null_on_oob=True) for part in parts)
    return [torch.tensor(part.explode().fill_null(-1).to_numpy()).reshape(len(part), -1).T for part in padded]


class Peer:
    """Its tensors and batches are made ready before the clock starts."""

    def __init__(self, ours: Network, data: Examples, users: int) -> None:
        self.ours, self.data, self.rate = ours, data, BATCHES[users]
        x, skip = data.batch.x / np.float32(1024), ours.shape.skip_column
        odds = np.log(data.priors / (1 - data.priors))
        self.offsets = torch.tensor(odds - odds[0] * (skip >= 0))[:, None]
        columns = (x - x.mean(0)) / np.maximum(x.std(0), 1 / 8), data.batch.tokens % max(ours.shape.embedding_rows, 1)
        columns += data.slots, x[:, skip] * (skip >= 0)
        self.inputs = [torch.tensor(part if part.dtype.kind == "f" else part.astype(int)) for part in columns]
        self.clicks, self.batches = torch.tensor(data.labels[:, 0]), batches(data, np.flatnonzero(data.train), users)

    def train(self) -> None:
        torch.manual_seed(0)
        self.twin = twin = Twin(self.ours)
        twin.slots.weight.data.copy_(self.offsets)
        dense = [weight for name, weight in twin.named_parameters() if not name.startswith("ids")]
        optimisers = [torch.optim.Adam(dense, self.rate, fused=True)]
        optimisers += [torch.optim.SGD(twin.ids.parameters(), 0.03)] if twin.ids else []
        for index in torch.cat([torch.randperm(len(self.batches)) for _ in range(EPOCHS)]):
            rows = self.batches[index]
            logits = twin(*(part[rows] for part in self.inputs))
            loss = nn.functional.binary_cross_entropy_with_logits(logits, self.clicks[rows], rows >= 0, reduction="sum")
            twin.zero_grad()
            loss.backward()
            for optimiser in optimisers:
                optimiser.step()

    @torch.no_grad()
    def logits(self) -> np.ndarray:
        found = torch.zeros(len(self.clicks) + 1)  # Padding lands on the last.
        for rows in batches(self.data, np.arange(len(self.clicks)), 1024):
            found[rows] = self.twin(*(part[rows] for part in self.inputs))
        return found[:-1].numpy()


def race(log: pl.DataFrame, name: str, repeats: int) -> None:
    # With the rate and the penalty stated there is one fit, and no grid search.
    network = {"epochs": EPOCHS, "optimizer": "adam", "rate": 0.002, "l2": 1e-6 if name == "zhang-rnn" else None}
    plan, config = MODELS[name], make_config({"network": network})
    with open_training_set(log, config, None, None, "8GB") as training_set:
        data = training_set.fold(plan.features)[1]
    fitted = Trainer(config).fit(plan.recipe, data)
    peers = {f"PyTorch, {users} users a batch": Peer(fitted.stage, data, users) for users in BATCHES}
    contenders = {"clickwise": lambda: Trainer(config).fit(plan.recipe, data)}
    seconds = alternate(contenders | {label: peer.train for label, peer in peers.items()}, repeats)
    logits = {"clickwise": fitted.scores.logit} | {label: peer.logits() for label, peer in peers.items()}
    loss = {label: losses(data.labels, found)[~data.train].mean() for label, found in logits.items()}
    best = min(
        (label for label in peers if loss[label] <= (1 + SAME_LOSS) * min(map(loss.get, peers))), key=seconds.get
    )
    others = "; ".join(f"{label}: {seconds[label]:.3g} s, {loss[label]:.4f}" for label in peers if label != best)
    note = f"Log loss {loss['clickwise']:.4f} against {loss[best]:.4f}. ({others})"
    show_race(
        f"{name}, {data.train.sum():,} simulated rows", {label: seconds[label] for label in ("clickwise", best)}, note
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(argv)
    log = simulated(options.rows, seed=11)
    for name in ("zhang-rnn", "gru"):
        race(log, name, options.repeats)


if __name__ == "__main__":
    main()
