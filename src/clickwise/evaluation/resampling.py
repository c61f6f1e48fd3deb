"""A bootstrap over users, whose cost does not grow with their number."""

from collections.abc import Callable

import msgspec
import numpy as np

GROUPS = 512
DRAWS = 1000
MIN_GROUPS = 10


class Estimate(msgspec.Struct, frozen=True):
    """A figure and its interval. The bounds are None where there is too little data to resample."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    def side_of(self, reference: float) -> int:
        """1 if the whole interval is above `reference`, -1 if it is below, and else 0."""
        return int(self.low is not None and self.low > reference) - int(self.high is not None and self.high < reference)


class Resampler:
    """Deals users into groups at random, and resamples whole groups. Anonymous rows are dealt by page.

    A figure is a function of sums, so each draw needs only the sums per group. All figures share the
    same draws, which is what pairs one model's figure with another's.
    """

    def __init__(self, user: np.ndarray, page: np.ndarray, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        unit = np.where(user != 0, user.astype(np.uint64), ~page.astype(np.uint64))
        for multiplier in rng.integers(2**64, size=2, dtype=np.uint64) | np.uint64(1):
            unit = (unit ^ (unit >> np.uint64(32))) * multiplier
        group = (unit >> np.uint64(40)).astype(np.intp) % GROUPS
        used = np.bincount(group, minlength=GROUPS) > 0
        self.group = (np.cumsum(used) - 1)[group]
        self.groups = max(int(used.sum()), 1)
        picks = rng.integers(self.groups, size=(DRAWS, self.groups)) + self.groups * np.arange(DRAWS)[:, None]
        self.counts = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(np.float64)

    def sums(self, row: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
        """Per group, the sum of each of `values`, which belong to the rows numbered `row`."""
        group = self.group[row]
        return [np.bincount(group, value, self.groups) for value in values]

    def estimate(self, figure: Callable[..., np.ndarray], *sums: np.ndarray, level: float = 0.95) -> Estimate:
        """`figure` of the totals of `sums`, with a percentile interval."""
        with np.errstate(all="ignore"):
            value = float(figure(*(np.float64(part.sum()) for part in sums)))
            # einsum, because waking BLAS's threads costs more than so small a product.
            draws = np.sort(figure(*(np.einsum("dg,g->d", self.counts, part) for part in sums)))
        if not np.isfinite(value):
            return Estimate()
        tail = int(DRAWS * (1 - level) / 2)
        low, high = float(draws[tail]), float(draws[-1 - tail])
        if np.any(sums, axis=0).sum() < MIN_GROUPS or not np.isfinite(high - low):
            return Estimate(value)
        return Estimate(value, low, high)
