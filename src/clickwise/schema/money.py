"""Money is counted in whole millionths of the bids' currency, so that sums are exact."""

import numpy as np

MICROS = 1_000_000
MAX_MONEY = 1e9
NO_BUDGET = -1


def micros(amount: float) -> int:
    return round(amount * MICROS)


def amounts_of(millionths: np.ndarray) -> np.ndarray:
    """Polars would multiply by a millionth, and so turn 1.041222 into 1.0412219999999999."""
    return millionths / MICROS
