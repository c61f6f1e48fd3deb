import numpy as np
import pytest
from scipy.special import expit

from clickwise.events.records import LEARN, Batch, Context, Folded, Step
from clickwise.models.calibrator import Calibrator

ROWS = 200_000
RANDOM = np.random.default_rng(0)
LOGITS, SLOTS, LUCK = RANDOM.normal(-2, 1, ROWS).astype("f4"), RANDOM.integers(2, size=ROWS), RANDOM.random(ROWS)


def calibrated(truth, calibrator):
    """Each row is learned just after it is scored, and a day has 20,000 rows."""
    shown, steps, rows = np.zeros(ROWS, Context), np.zeros(ROWS, Step), np.arange(ROWS)
    shown["slot"] = steps["slot"] = SLOTS
    steps["kind"], steps["row"], steps["scored"], steps["now"] = LEARN, rows, rows + 1, rows * 4.32
    steps["impressions"], steps["clicks"] = 1, truth > LUCK
    return calibrator.fold(Folded(Batch(LOGITS, shown, LOGITS, LOGITS), steps, 0), LOGITS)


@pytest.mark.parametrize(
    "true_logits",
    [LOGITS + 0.3, LOGITS - 0.15 * SLOTS, 0.9 * LOGITS, LOGITS + np.linspace(0, 0.5, ROWS)],
    ids=["level", "position", "slope", "drift"],
)
def test_it_learns_away_a_bias(true_logits):
    truth = expit(true_logits)
    found, late = calibrated(truth, Calibrator(2, centre=-2)), np.arange(ROWS) > ROWS // 2
    for rows in (late & (SLOTS == 0), late & (SLOTS == 1), late & (LOGITS > -1)):
        assert found[rows].sum() / truth[rows].sum() == pytest.approx(1, abs=0.03)
    assert np.abs(found - truth)[late].mean() < np.abs(expit(LOGITS) - truth)[late].mean() / 2


def test_it_leaves_good_scores_nearly_alone():
    truth = expit(LOGITS)
    assert np.abs(calibrated(truth, Calibrator(2)) / truth - 1).mean() < 0.03
    assert calibrated(truth / 2, Calibrator(2, learning=False)) == pytest.approx(truth, rel=1e-5)
