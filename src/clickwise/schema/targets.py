"""What is predicted. A target names its event, its window and its loss."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from clickwise.schema.roles import DAY, SECOND


class Target(NamedTuple):
    event: str  # The type of its event, and the role of its label in a log.
    time: str  # The role that says when it happened.
    window: int  # For so many microseconds after its row, an event still counts.
    loss: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # Of each row's events, trials and logit.
    output: str  # The name of its prediction.


def log_loss(events: np.ndarray, trials: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """
    >>> log_loss(np.array([1.0]), np.array([2.0]), np.array([0.0])).round(3)
    array([1.386])
    """
    return trials * (np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))) - events * logits


CLICKS = Target("click", "click_time", DAY, log_loss, "pclick")
CONVERSIONS = Target("conversion", "conversion_time", 30 * DAY, log_loss, "pconversion")
MAX_WINDOW_DAYS = 90
ASSUMED_DELAY = 3_600 * SECOND  # Of a sale without a time.
