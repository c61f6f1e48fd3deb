"""The studies of Ling et al. (2017). Each is of its baseline, and on its features."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from clickwise.evaluation.intervals import Judge
from clickwise.evaluation.sections import Cell, Chart, Series, Table
from clickwise.studies.runner import Entry, ExperimentRunner
from clickwise.studies.variants import (
    GAIN_AXIS,
    Beats,
    Finding,
    UnanswerableError,
    has_grown,
    hold_against,
    scores_of,
    standing,
)
from clickwise.training.recipes import Boosted, Ingredient, Net, plan_of

ENSEMBLES = ("lr2gbdt", "nn2gbdt", "gbdt2nn", "gbdt2lr", "lr+gbdt", "nn+gbdt", "stack", "bag")
SHARES = (0.125, 0.25, 0.5, 1)
POSITIONS = {
    "added as a logit": {"position": "added", "prior": "logit"},
    "added as a CTR": {"position": "added", "prior": "ctr"},
    "multiplied": {"position": "multiplied"},
    "mixed in": {"position": "mixed"},
}


def _built_on(net: Any, part: Any) -> Any:
    """A recipe with `net` wherever it has a network."""
    if isinstance(part, Net):
        return net
    if isinstance(part, Ingredient):
        return type(part)(*(_built_on(net, field) for field in msgspec.structs.astuple(part)))
    return tuple(_built_on(net, item) for item in part) if isinstance(part, tuple) else part


def ensembles(runner: ExperimentRunner, model: str) -> Finding:
    plan = plan_of(model)
    entries = {name: Entry(plan_of(name)) for name in (model, "dnn")}
    entries |= {name: Entry(replace(plan, recipe=_built_on(plan.recipe, plan_of(name).recipe))) for name in ENSEMBLES}

    def boosting_is_best(beats: Beats) -> bool:
        return beats("nn+gbdt", model) and not any(beats(other, "nn+gbdt") for other in ENSEMBLES)

    return hold_against(runner, model, "Model", entries, model, boosting_is_best)


def position(runner: ExperimentRunner, model: str) -> Finding:
    if len({position for _, position in runner.data.layout.slots}) < 2:
        raise UnanswerableError("the log has no positions to tell apart")
    entries = {label: Entry(plan_of(model), tuple(settings.items())) for label, settings in POSITIONS.items()}
    return hold_against(runner, model, "Position", entries, "mixed in")


def size(runner: ExperimentRunner, model: str) -> Finding:
    plan, data = plan_of(model), runner.data
    plans = {model: plan, "boosted": replace(plan, recipe=Boosted(plan.recipe))}
    rows: list[list[Cell]] = []
    gains = {}
    for share in SHARES:
        if not (count := int(np.count_nonzero(data.train & runner.drawn(share)))):
            continue
        judge = Judge(scores_of(runner, {name: Entry(each, share=share) for name, each in plans.items()}))
        gain, label = judge.gain("boosted", model), f"{count:,}"
        gains[label] = gain.rig
        rows.append([label, *(judge.tally(name).metrics.rig for name in plans), gain.rig, gain.auc])
    columns = ["Rows learned from", f"{model} RIG", "Boosted RIG", "RIG gain", "AUC gain"]
    table = Table(model, columns, rows, ["", ".4f", ".4f", "+.4f", "+.4f"])
    levels = [Series(name, list(gains), [row[1 + n] for row in rows]) for n, name in enumerate(plans)]
    boosts = [Series("", list(gains), list(gains.values()))]
    charts = [
        Chart("line", "RIG by training size", columns[0], "RIG", levels),
        Chart("line", f"Gain of boosting over {model}", columns[0], GAIN_AXIS, boosts, 0),
    ]
    first, last = (list(gains)[end] for end in (0, -1))
    said = [f"On {end} rows, {standing('boosting', model, gains[end])}." for end in dict.fromkeys([first, last])]
    return Finding(" ".join(said), [table], charts, has_grown(gains[first], gains[last]))
