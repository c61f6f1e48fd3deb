"""May a new model replace the old one?"""

from clickwise.evaluation.intervals import Judge
from clickwise.evaluation.resampling import Estimate
from clickwise.evaluation.scored import Scored
from clickwise.evaluation.sections import show

CALIBRATION_TOLERANCE = 0.05
# Two copies of one model may differ by rounding, and a paired interval is narrow enough to see that.
NEGLIGIBLE_RIG = 1e-6


def check(scored: Scored, new: str, old: str, *, tolerance: float = CALIBRATION_TOLERANCE) -> list[str]:
    """The reasons to hold `new` back; none if it may ship."""
    judge, reasons = Judge(scored), []
    gain = judge.gain(new, old).rig
    if gain.low is None:
        reasons.append(f"There are too few users, clicks or non-clicks to compare {new} with {old}.")
    if new in judge.with_gaps:
        reasons.append(f"{new} gave some rows no score.")
    if gain.side_of(-NEGLIGIBLE_RIG) < 0:
        reasons.append(f"{new} is worse than {old} beyond noise: RIG changes by {show(gain, '+.4f')}.")
    ratio = judge.calibration(judge.ranked(new))
    if ratio.value is not None and is_miscalibrated(ratio, tolerance):
        reasons.append(
            f"{new} is miscalibrated: predicted/actual is {show(ratio, '.3f')}, "
            f"which is beyond both noise and the tolerance of {100 * tolerance:g}%."
        )
    return reasons


def is_miscalibrated(ratio: Estimate, tolerance: float = CALIBRATION_TOLERANCE) -> bool:
    return ratio.side_of(1) != 0 and (ratio.value is None or abs(ratio.value - 1) > tolerance)
