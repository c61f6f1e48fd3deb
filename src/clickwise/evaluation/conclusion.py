"""What a model report's figures come to, in plain words."""

import math
from typing import NamedTuple

from clickwise.evaluation.figures import Figures, Measured
from clickwise.evaluation.release import CALIBRATION_TOLERANCE, is_miscalibrated
from clickwise.evaluation.sections import show

STANDINGS = {1: "better than", 0: "not clearly different from", -1: "worse than"}
MAX_NAMED = 4
# A slice reaches the headline if it is surely off by this factor, and by so many standard deviations besides.
GRAVE, DEVIATIONS = 1.25, 3


class OffSlice(NamedTuple):
    factor: float  # By which it is off at least.
    words: str
    is_grave: bool


def verdict(figures: Figures) -> str:
    name, model = figures.main, figures.models[figures.main]
    if model.rig is None:
        return "These rows cannot judge a model: that takes both clicks and non-clicks."
    if model.rig_estimate.low is None:
        return f"These rows are too few to judge {name}: {model.rows:,} rows, and {model.clicks:,.0f} clicked."
    sentences = [_comparison(figures), _calibration(model)]
    sentences += [f"It is far off for {off.words}." for off in off_slices(figures) if off.is_grave][:1]
    return " ".join(sentences)


def _comparison(figures: Figures) -> str:
    name, model = figures.main, figures.models[figures.main]
    if model.gain is None:
        return f"{name} is {STANDINGS[model.rig_estimate.side_of(0)]} a constant rate."
    if model.gain.rig.low is None:
        return f"There is too little data to compare {name} with {figures.baseline}."
    rig, auc = model.gain.rig.side_of(0), model.gain.auc.side_of(0)
    standing = f"{name} is {STANDINGS[rig]} {figures.baseline}"
    if auc in (0, rig):
        return f"{standing}."
    return f"{standing} in RIG, but its AUC is {'better' if auc > 0 else 'worse'}: {show(model.gain.auc, '+.4f')}."


def _calibration(model: Measured) -> str:
    ratio = model.calibration
    if ratio.value is None or ratio.low is None or ratio.high is None:
        return "There are too few clicks to confirm its calibration."
    if is_miscalibrated(ratio):
        return f"It predicts {abs(ratio.value - 1):.0%} too {'many' if ratio.value > 1 else 'few'} clicks."
    if (furthest := max(ratio.high - 1, 1 - ratio.low)) > CALIBRATION_TOLERANCE:
        return f"Predicted/actual is {show(ratio, '.2f')}, and may be over {CALIBRATION_TOLERANCE:.0%} off."
    return f"Its predicted clicks are within {math.ceil(1000 * furthest) / 1000:.1%} of the actual ones."


def off_slices(figures: Figures) -> list[OffSlice]:
    """The main model's miscalibrated slices, worst first."""
    found, usual = [], _factor(figures.models[figures.main])
    for family, parts in figures.slices.items():
        for name, models in parts.items():
            if is_miscalibrated((part := models[figures.main]).calibration):
                label = f"{family} {name}" if family in ("position", "placement", "day") else name
                clicks = f"{part.clicks:,.0f}" if part.clicks else "none"
                words = f"{label} ({part.predicted_clicks:,.0f} clicks predicted, and {clicks} came)"
                luck = DEVIATIONS / max(part.predicted_clicks, part.clicks) ** 0.5
                found.append(OffSlice(_factor(part), words, _factor(part) >= usual * (GRAVE + luck)))
    return sorted(found, reverse=True)


def _factor(part: Measured) -> float:
    ratio = part.calibration
    return max(ratio.low or 1, 1 / (ratio.high or 1), 1)


def findings(figures: Figures, top_position: str) -> list[str]:
    model = figures.models[figures.main]
    found = [f"Measured on {figures.rows:,} rows with {figures.clicks:,.0f} clicks. Brackets hold 95% intervals."]
    if model.rig is not None:
        found.append(f"On all rows, {_standing(figures, model)}")
    if model.top is not None and model.top.rig is not None:
        found.append(f"At {top_position}, which ranking uses, {_standing(figures, model.top)}")
    if len(figures.models) > 2 and figures.best is not None:
        rivals = (
            f"Within noise of it: {_some(figures.close_to_best)}."
            if figures.close_to_best
            else "Its lead is beyond noise."
        )
        found.append(f"{figures.best} has the highest RIG, {show(figures.models[figures.best].rig)}. {rivals}")
    if off := [each.words for each in off_slices(figures)]:
        checked = sum(map(len, figures.slices.values()))
        found.append(
            f"Predicted/actual is off by over {CALIBRATION_TOLERANCE:.0%}, and beyond its interval, in {len(off)} of "
            f"{checked} slices. Worst first: {_some(off)}. Chance alone can put one slice in twenty a little off."
        )
    found += [
        f"{other} has no score for {figures.rows - partial.rows:,} rows. Its figures leave them out, "
        "and gains use only the rows that both models scored."
        for other, partial in figures.models.items()
        if partial.rows < figures.rows
    ]
    return found


def _standing(figures: Figures, model: Measured) -> str:
    text = f"{figures.main} has RIG {show(model.rig)} and AUC {show(model.auc)}."
    if model.gain is not None and model.gain.rig.value is not None:
        text += f" Its RIG gain over {figures.baseline} is {show(model.gain.rig, '+.4f')}."
    return text


def _some(names: list[str]) -> str:
    return ", ".join(names[:MAX_NAMED]) + (f" and {len(names) - MAX_NAMED} more" if names[MAX_NAMED:] else "")
