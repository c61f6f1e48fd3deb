"""What a model report's figures come to, in plain words."""

from clickwise.evaluation.figures import Figures, Measured
from clickwise.evaluation.release import CALIBRATION_TOLERANCE, is_miscalibrated
from clickwise.evaluation.sections import show

STANDINGS = {1: "better than", 0: "not clearly different from", -1: "worse than"}
MAX_NAMED = 4


def verdict(figures: Figures) -> str:
    name, model = figures.main, figures.models[figures.main]
    if model.rig is None:
        return "These rows cannot judge a model: that takes both clicks and non-clicks."
    if model.gain is None:
        standing = f"{name} predicts clicks {'better' if model.rig > 0 else 'no better'} than a constant rate"
    elif model.gain.rig.low is None:
        standing = f"There is too little data to compare {name} with {model.gain.baseline}"
    else:
        standing = f"{name} is {STANDINGS[model.gain.rig.side_of(0)]} {model.gain.baseline}"
    ratio = model.calibration
    if ratio.value is None or ratio.low is None:
        return f"{standing}."
    if is_miscalibrated(ratio):
        return f"{standing}. It predicts {abs(ratio.value - 1):.0%} too {'many' if ratio.value > 1 else 'few'} clicks."
    if abs(ratio.value - 1) > CALIBRATION_TOLERANCE:
        return f"{standing}. There are too few clicks to confirm its calibration."
    return f"{standing}. Its predicted clicks are within {max(abs(ratio.value - 1), 0.001):.1%} of the actual ones."


def findings(figures: Figures, top_position: str) -> list[str]:
    name, model = figures.main, figures.models[figures.main]
    found = [f"Measured on {figures.rows:,} rows with {figures.clicks:,.0f} clicks. Brackets hold 95% intervals."]
    if model.rig is not None:
        found.append(f"On all rows, {_standing(name, model)}")
    if model.top is not None and model.top.rig is not None:
        found.append(f"At {top_position}, which ranking uses, {_standing(name, model.top)}")
    if len(figures.models) > 2 and figures.best is not None:
        rivals = (
            f"Within noise of it: {_some(figures.close_to_best)}."
            if figures.close_to_best
            else "Its lead is beyond noise."
        )
        found.append(f"{figures.best} has the highest RIG, {show(figures.models[figures.best].rig)}. {rivals}")
    off = [
        f"{part} ({show(models[name].calibration.value, '.2f')})"
        for parts in figures.slices.values()
        for part, models in parts.items()
        if is_miscalibrated(models[name].calibration)
    ]
    if off and not is_miscalibrated(model.calibration):
        checked = sum(map(len, figures.slices.values()))
        found.append(
            f"Predicted/actual is off by over {CALIBRATION_TOLERANCE:.0%}, and beyond its interval, in {len(off)} of "
            f"{checked} slices: {_some(off)}. Chance alone can do that to one slice in twenty."
        )
    found += [
        f"{other} has no score for {figures.rows - partial.rows:,} rows. Its figures leave them out, "
        "and gains use only the rows that both models scored."
        for other, partial in figures.models.items()
        if partial.rows < figures.rows
    ]
    return found


def _standing(name: str, model: Measured) -> str:
    text = f"{name} has RIG {show(model.rig)} and AUC {show(model.auc)}."
    if model.gain is not None and model.gain.rig.value is not None:
        text += f" Its RIG gain over {model.gain.baseline} is {show(model.gain.rig, '+.4f')}."
    return text


def _some(names: list[str]) -> str:
    return ", ".join(names[:MAX_NAMED]) + (f" and {len(names) - MAX_NAMED} more" if names[MAX_NAMED:] else "")
