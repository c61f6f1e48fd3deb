"""Finding the pairs of fields that interact.

Once each field has its own weights, the rows of a pair's cells should have residuals that sum to about 0. With R a
cell's sum and V its variance by chance, the score test for a spread of the cells' weights is Σ (R² - V) / √(2 Σ V²).
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from clickwise.features.feature import Survey
from clickwise.features.sides import sides_of
from clickwise.features.train_span import Labelled
from clickwise.kernels.jit import kernel
from clickwise.kernels.scalar import mix, sigmoid, u64

CELLS, PASSES, PRECISION = 2**15, 3, 8.0
MAX_FIELDS, MAX_CROSSES, CLEAR = 40, 24, 4.0
# Rows times pairs.
MAX_WORK = 30_000_000


class Cells(NamedTuple):
    residuals: np.ndarray
    variances: np.ndarray
    fourth_moments: np.ndarray


@kernel
def _fit_fields(rows: Labelled, logits: np.ndarray, weights: np.ndarray, cells: Cells) -> None:
    """A logistic regression, by a Newton step for each field in turn."""
    for _ in range(PASSES):
        for field in range(len(rows.ids)):
            cells.residuals[:], cells.variances[:] = 0, PRECISION
            for row in range(len(logits)):
                p, cell = sigmoid(logits[row]), (rows.ids[field, row] >> u64(40)) & u64(CELLS - 1)
                cells.residuals[cell] += rows.clicks[row] - p * rows.impressions[row]
                cells.variances[cell] += max(p * (1 - p) * rows.impressions[row], rows.clicks[row] - 1)
            for cell in range(CELLS):
                step = (cells.residuals[cell] - PRECISION * weights[field, cell]) / cells.variances[cell]
                cells.residuals[cell] = min(max(step, -1), 1)
                weights[field, cell] += cells.residuals[cell]
            for row in range(len(logits)):
                logits[row] += cells.residuals[(rows.ids[field, row] >> u64(40)) & u64(CELLS - 1)]


@kernel
def _test_pair(first: np.ndarray, second: np.ndarray, residuals: np.ndarray, cells: Cells) -> float:
    """Rows' own squares stand for the variances, so that merged and weighted rows do not pass for a spread."""
    cells.residuals[:], cells.variances[:], cells.fourth_moments[:] = 0, 0, 0
    for row in range(len(residuals)):
        cell, square = (mix(first[row], second[row]) >> u64(32)) & u64(CELLS - 1), residuals[row] ** 2
        cells.residuals[cell] += residuals[row]
        cells.variances[cell] += square
        cells.fourth_moments[cell] += square**2
    excess = chance = 0.0
    for cell in range(CELLS):
        # A few huge cells must not drown the rest.
        weight = 1 / (cells.variances[cell] + 10)
        excess += weight * (cells.residuals[cell] ** 2 - cells.variances[cell])
        chance += 2 * weight**2 * (cells.variances[cell] ** 2 - cells.fourth_moments[cell])
    return excess / math.sqrt(chance + 1e-3)


def found_crosses(survey: Survey) -> list[tuple[str, str]]:
    """The clearest first. A user's own tastes are for history and factors."""
    fields = [field for field in survey.layout.fields if field != "user"]
    if len(fields) < 2:
        return []
    rows, cells = survey.train_span.sample(), Cells(*np.zeros((3, CELLS)))
    rate = (rows.clicks.sum() + 0.5) / (rows.impressions.sum() + 1)
    logits, weights = np.full(len(rows.clicks), math.log(rate / (1 - rate))), np.zeros((len(rows.ids), CELLS))
    _fit_fields(rows, logits, weights, cells)
    residuals = rows.clicks - rows.impressions / (1 + np.exp(-logits))
    places = sorted(map(survey.layout.fields.index, fields), key=lambda field: -np.abs(weights[field]).max())[
        :MAX_FIELDS
    ]
    # A cross would take from the factors what they learn better.
    viewer, item, _ = ({survey.layout.fields.index(field) for field in side} for side in sides_of(survey))
    pairs = [pair for pair in combinations(sorted(places), 2) if not (viewer & {*pair} and item & {*pair})]
    if not pairs:
        return []
    ids, residuals = rows.ids[:, : MAX_WORK // len(pairs)], residuals[: MAX_WORK // len(pairs)]
    own = {field: _test_pair(ids[field], ids[field], residuals, cells) for field in places}
    # What a field shows alone is no interaction.
    scores = {(a, b): _test_pair(ids[a], ids[b], residuals, cells) - max(own[a], own[b], 0) for a, b in pairs}
    clear = sorted((pair for pair in pairs if scores[pair] > CLEAR), key=lambda pair: -scores[pair])
    return [(survey.layout.fields[a], survey.layout.fields[b]) for a, b in clear[:MAX_CROSSES]]
