"""AUC, RIG, log loss and predicted/actual, exact with ties, merged rows and weights."""

from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

# A score of exactly 0 or 1 is moved in by this much, so that one miss does not make the loss infinite.
EPSILON = 1e-7


class Metrics(msgspec.Struct, frozen=True):
    """A figure is None where the rows do not define it: AUC and RIG need both clicks and non-clicks."""

    auc: float | None
    rig: float | None
    log_loss: float | None
    predicted_over_actual: float | None
    rows: int
    clicks: float


@dataclass(frozen=True)
class Ranked:
    """Scored rows from the lowest score to the highest. Sorting once serves every slice."""

    row: np.ndarray
    p: np.ndarray
    clicks: np.ndarray
    skips: np.ndarray  # impressions without a click
    loss: np.ndarray

    @classmethod
    def of(cls, click: np.ndarray, impressions: np.ndarray, p: np.ndarray) -> Self:
        """Rows whose score is NaN are left out."""
        row = np.flatnonzero(~np.isnan(p))
        row = row[np.argsort(p[row])]
        p, clicks = p[row].astype(np.float64), click[row].astype(np.float64)
        skips = impressions[row] - clicks
        return cls(row, p, clicks, skips, total_loss(clicks, skips, np.clip(p, EPSILON, 1 - EPSILON)))

    def where(self, wanted: np.ndarray) -> Self:
        """Keep the rows that a mask, in the original row order, marks."""
        return self.take(np.flatnonzero(wanted[self.row]))

    def take(self, index: np.ndarray) -> Self:
        return type(self)(*(values[index] for values in vars(self).values()))

    @property
    def predicted(self) -> np.ndarray:
        return self.p * (self.clicks + self.skips)

    def metrics(self) -> Metrics:
        clicks, skips, loss = float(self.clicks.sum()), float(self.skips.sum()), float(self.loss.sum())
        both = clicks > 0 and skips > 0
        return Metrics(
            auc=float((self.clicks * weight_below(self.skips, self.p)).sum() / (clicks * skips)) if both else None,
            rig=float(1 - loss / constant_loss(clicks, skips)) if both else None,
            log_loss=loss / (clicks + skips) if clicks + skips > 0 else None,
            predicted_over_actual=float(self.predicted.sum() / clicks) if clicks > 0 else None,
            rows=len(self.row),
            clicks=clicks,
        )

    def auc_influence(self, auc: float) -> np.ndarray:
        """How far each row pulls the AUC (DeLong et al., 1988): a resample's AUC is nearly `auc` plus its sum."""
        clicks, skips = self.clicks.sum(), self.skips.sum()
        skips_beaten = weight_below(self.skips, self.p) / skips
        clicks_above = 1 - weight_below(self.clicks, self.p) / clicks
        return self.clicks * (skips_beaten - auc) / clicks + self.skips * (clicks_above - auc) / skips

    def page_auc(self, page: np.ndarray) -> float | None:
        """AUC within each page that has both outcomes, averaged over those pages' clicks."""
        page = page[self.row]
        kept = np.flatnonzero(np.isin(page, page[self.clicks > 0]))
        kept = kept[np.argsort(page[kept], kind="stable")]
        rows, page = self.take(kept), page[kept]
        starts = _run_starts(page)
        clicks, skips = np.add.reduceat(rows.clicks, starts), np.add.reduceat(rows.skips, starts)
        wins = np.add.reduceat(rows.clicks * weight_below(rows.skips, rows.p, page), starts)
        wins -= clicks * (np.cumsum(skips) - skips)
        mixed = skips > 0
        return float((wins[mixed] / skips[mixed]).sum() / clicks[mixed].sum()) if mixed.any() else None


def measure(click: np.ndarray, impressions: np.ndarray, p: np.ndarray) -> Metrics:
    return Ranked.of(click, impressions, p).metrics()


def page_auc(click: np.ndarray, impressions: np.ndarray, p: np.ndarray, page: np.ndarray) -> float | None:
    return Ranked.of(click, impressions, p).page_auc(page)


def total_loss(clicks: np.ndarray | float, skips: np.ndarray | float, p: np.ndarray | float) -> np.ndarray:
    return -(clicks * np.log(p) + skips * np.log1p(-p))


def constant_loss(clicks: np.ndarray | float, skips: np.ndarray | float) -> np.ndarray:
    """The loss of predicting the rows' own click rate: RIG is the share of it that a model removes."""
    return total_loss(clicks, skips, clicks / (clicks + skips))


def weight_below(weight: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """For rows sorted by `keys`, the weight of all lower rows plus half that of the tied ones."""
    starts = _run_starts(*keys)
    if len(starts) == len(weight):
        return np.cumsum(weight) - weight / 2
    tied = np.add.reduceat(weight, starts)
    return np.repeat(np.cumsum(tied) - tied / 2, np.diff(starts, append=len(weight)))


def _run_starts(*keys: np.ndarray) -> np.ndarray:
    opens = np.ones(len(keys[0]), bool)
    opens[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.flatnonzero(opens)
