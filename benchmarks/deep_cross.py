"""DCN-V2 (Wang et al. 2021) in PyTorch, with its cross layers beside its deep ones."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

EMBEDDING, CROSS_LAYERS, HIDDEN = 16, 2, (128, 64)
RATE, EMBEDDING_PENALTIES = 0.002, (1e-5, 1e-4)
MAX_EPOCHS, PATIENCE = 30, 2
MAX_BATCH, MIN_BATCHES = 1024, 50


class DeepCross(nn.Module):
    def __init__(self, sizes: list[int], numbers: int) -> None:
        super().__init__()
        width = EMBEDDING * len(sizes) + numbers
        self.embeddings = nn.ParameterList(0.01 * torch.randn(size, EMBEDDING) for size in sizes)
        self.cross = nn.ModuleList(nn.Linear(width, width) for _ in range(CROSS_LAYERS))
        self.deep = nn.ModuleList(map(nn.Linear, (width, *HIDDEN), HIDDEN))
        self.head = nn.Linear(width + HIDDEN[-1], 1)

    def forward(self, codes: Tensor, numbers: Tensor) -> Tensor:
        inputs = torch.hstack([*map(nn.functional.embedding, codes.T, self.embeddings), numbers])
        crossed = hidden = inputs
        for layer in self.cross:
            crossed = torch.addcmul(crossed, inputs, layer(crossed))
        for layer in self.deep:
            hidden = layer(hidden).relu()
        return self.head(torch.hstack([crossed, hidden])).squeeze(1)

    @torch.no_grad()
    def logits(self, codes: Tensor, numbers: Tensor) -> Tensor:
        return torch.cat(list(map(self, codes.split(16 * MAX_BATCH), numbers.split(16 * MAX_BATCH))))


def _epochs(network: DeepCross, penalty: float, codes: Tensor, numbers: Tensor, clicks: Tensor) -> Iterator[int]:
    weights = [weight for part in (network.cross, network.deep, network.head) for weight in part.parameters()]
    groups = [{"params": weights}, {"params": list(network.embeddings), "weight_decay": penalty}]
    optimiser = torch.optim.Adam(groups, RATE, fused=True)
    for epoch in range(MAX_EPOCHS):
        for batch in torch.randperm(len(clicks)).tensor_split(max(len(clicks) // MAX_BATCH, MIN_BATCHES)):
            log_loss(network(codes[batch], numbers[batch]), clicks[batch]).backward()
            optimiser.step()
            optimiser.zero_grad()
        yield epoch


def fit_and_score(codes: np.ndarray, numbers: np.ndarray, clicks: np.ndarray, fit: int, cut: int) -> np.ndarray:
    """Learn the rows before `fit`, choose the penalty and the epoch on those up to `cut`, and score the rest."""
    ids, x, y = torch.tensor(codes).long(), torch.tensor(numbers).float(), torch.tensor(clicks).float()
    kept: dict[float, DeepCross] = {}
    for penalty in EMBEDDING_PENALTIES:
        torch.manual_seed(0)
        network = DeepCross((codes.max(axis=0) + 1).tolist(), numbers.shape[1])
        least, best_epoch = np.inf, 0
        for epoch in _epochs(network, penalty, ids[:fit], x[:fit], y[:fit]):
            if (loss := log_loss(network.logits(ids[fit:cut], x[fit:cut]), y[fit:cut]).item()) < least:
                least, best_epoch, best = loss, epoch, deepcopy(network)
            elif epoch - best_epoch == PATIENCE:
                break
        kept[least] = best
    return kept[min(kept)].logits(ids[cut:], x[cut:]).double().sigmoid().numpy()
