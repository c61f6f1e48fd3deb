"""What every evaluation starts from."""

from dataclasses import dataclass

import numpy as np
import polars as pl


@dataclass(frozen=True)
class Scored:
    """Labelled rows, and each model's click probabilities for them.

    | Column of `rows` | Meaning |
    |---|---|
    | `click`, `impressions` | counts, already multiplied by any sampling weight |
    | `user` | UInt64 hash; 0 is anonymous |
    | `page` | Int64 |
    | `position` (optional) | the schema's code, or null |
    | `top` (optional) | the row is at the position that ranking uses |
    | `placement`, `experiment`, `new_ad`, `new_user`, `time`, `price` (optional) | as named |

    The first of `scores` is the main model. NaN means that a model has no score for the row.
    """

    rows: pl.DataFrame
    scores: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        for name, scores in self.scores.items():
            if scores.shape != (self.rows.height,):
                raise ValueError(f"{name} has scores of shape {scores.shape} for {self.rows.height} rows.")

    def column(self, name: str) -> np.ndarray:
        return self.rows[name].to_numpy()

    def flag(self, name: str) -> np.ndarray:
        return self.rows[name].fill_null(False).to_numpy()
