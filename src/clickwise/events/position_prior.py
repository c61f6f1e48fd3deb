"""Each slot's usual click rate (Ling 2017), from a `Slot` for each, and a last one for all of them together."""

import numpy as np

from clickwise.events.records import Step
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.record import Record, f8

# Against the clicks of randomised pages, each of those weighs as much as so many.
EXAMINATION_CLICKS, RAW_CLICKS = 1000, 50


class Slot(Record):
    impressions: f8
    clicks: f8
    random_impressions: f8
    random_clicks: f8
    examination: f8  # Or 0 if it was not learned. For all slots together, its sum over their impressions.


@inlined
def overall_rate(slots: np.ndarray) -> float:
    return (slots[-1].clicks + 0.5) / (slots[-1].impressions + 5)


@inlined
def position_prior(slots: np.ndarray, index: int) -> float:
    """The slot's click rate on randomised pages, leaning on what an average ad would get there, or on its raw rate."""
    slot = slots[index]
    if slot.examination > 0:
        usual, clicks = slot.examination * (slots[-1].clicks + 0.5) / (slots[-1].examination + 5), EXAMINATION_CLICKS
    else:
        usual, clicks = (slot.clicks + 2) / (slot.impressions + 2 / overall_rate(slots)), RAW_CLICKS
    return min(max((slot.random_clicks + clicks) / (slot.random_impressions + clicks / usual), 1e-6), 0.999)


@inlined
def count_in_slot(slots: np.ndarray, step: Step, randomized: int) -> None:
    slots[-1].examination += slots[step.slot].examination * step.impressions
    for slot in (slots[step.slot], slots[-1]):
        slot.impressions += step.impressions
        slot.clicks += step.clicks
        slot.random_impressions += step.impressions * randomized
        slot.random_clicks += step.clicks * randomized


@kernel
def _list_priors(slots: np.ndarray, priors: np.ndarray) -> None:
    for slot in range(len(priors)):
        priors[slot] = position_prior(slots, slot)


def position_priors(slots: np.ndarray) -> np.ndarray:
    _list_priors(slots, priors := np.empty(len(slots) - 1))
    return priors
