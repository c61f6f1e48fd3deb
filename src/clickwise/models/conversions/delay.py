"""How long sales take: a life table of clicks, whose unobserved tail is taken to be exponential (Chapelle 2014)."""

import numpy as np

from clickwise.kernels.record import Record, f8, i8
from clickwise.schema.roles import DAY
from clickwise.schema.times import HOUR

AGES = (HOUR // 6, HOUR, 6 * HOUR, *(days * DAY for days in (1, 2, 3, 5, 7, 9, 11, 13, 17, 22, 30, 45, 60)))
# The tail's mean is sought among these, under a weak prior: its logarithm is within so much of the usual one's.
TAIL_MEANS, USUAL_TAIL, TAIL_DOUBT = np.geomspace(0.1, 100, 200) * DAY, 5 * DAY, 1.0
# The tail's curve counts as so many sales at each checkpoint.
CURVE_SALES = 20


class Checkpoint(Record):
    """At this age a click is looked at again."""

    age: i8
    share: f8  # Of all sales, those that have come by then.
    clicks: f8  # That have passed it,
    sales: f8  # and their sales since the checkpoint before.
    cursor: i8  # The first open click that has not.


def ages_within(window: int) -> list[int]:
    return [*(age for age in AGES if age < window), window]


def sale_rates(table: np.ndarray) -> np.ndarray:
    """The share of all clicks that have their sale just before each checkpoint."""
    clicks, sales, ends = table["clicks"], table["sales"], table["age"].astype(float)
    rates, starts = sales / np.maximum(clicks, 1e-9), np.append(0, ends[:-1])
    # Most shops have a rush in the first day, so the tail starts after it if the log is long enough to tell.
    tail = starts >= (DAY if np.count_nonzero(clicks[starts >= DAY]) > 1 else HOUR)
    if not sales[tail].any():
        return rates
    masses = np.exp(-starts[tail] / TAIL_MEANS[:, None]) - np.exp(-ends[tail] / TAIL_MEANS[:, None]) + 1e-300
    curves = masses * (sales[tail].sum() / (masses @ clicks[tail]))[:, None]
    merits = np.log(curves + 1e-300) @ sales[tail] - (np.log(TAIL_MEANS / USUAL_TAIL) / TAIL_DOUBT) ** 2 / 2
    curve = curves[merits.argmax()]
    rates[tail] = curve * (sales[tail] + CURVE_SALES) / (curve * clicks[tail] + CURVE_SALES)
    return rates


def share_by(table: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Of a click's sales, the share that has come by these ages."""
    return np.interp(ages, np.append(0, table["age"]), np.append(0, table["share"]))
