"""What most studies come to: variants of a model, each held against one of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clickwise.evaluation.intervals import Judge
from clickwise.evaluation.resampling import Estimate
from clickwise.evaluation.scored import Scored
from clickwise.evaluation.sections import Cell, Chart, Series, Table, listed, show
from clickwise.studies.runner import Entry, ExperimentRunner

GAIN_AXIS = "RIG gain, with 95% interval"
STANDINGS = {1: "beats", 0: "is within noise of", -1: "is behind"}
Beats = Callable[[str, str], bool]


class Finding(NamedTuple):
    """What one study shows of one model."""

    sentence: str
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    holds: bool | None = None  # Whether the paper's claim does, if this log can tell.


class UnanswerableError(Exception):
    """The log lacks what a study needs. The message says what."""


def scores_of(runner: ExperimentRunner, entries: Mapping[str, Entry]) -> Scored:
    return Scored(runner.facts, {label: runner.result(entry).pclick for label, entry in entries.items()})


def part_of(scored: Scored, rows: np.ndarray) -> Scored:
    return Scored(scored.rows[rows], {name: pclick[rows] for name, pclick in scored.scores.items()})


def standing(name: str, other: str, gain: Estimate) -> str:
    if gain.low is None:
        return f"there is too little data to compare {name} with {other}"
    return f"{name} {STANDINGS[gain.side_of(0)]} {other}, at a RIG gain of {show(gain, '+.4f')}"


def hold_against(
    runner: ExperimentRunner,
    model: str,
    heading: str,
    entries: Mapping[str, Entry],
    reference: str,
    claim: Callable[[Beats], bool] | None = None,
) -> Finding:
    """`heading` says what the labels of `entries` are. Where they are trained anew, so is the reference.

    `claim` judges the paper's, which by default is that some variant beats the reference.
    """
    variants = [label for label in entries if label != reference]
    luck = f"{reference}, another seed"
    if not any(entry.stateless for entry in entries.values()):
        entries = {**entries, luck: replace(entries[reference], reseeded=True)}
    judge = Judge(scores_of(runner, entries))
    gains = {label: judge.gain(label, reference) for label in entries if label != reference}
    rows: list[list[Cell]] = []
    for label in entries:
        metrics, gain = judge.tally(label).metrics, gains.get(label)
        rows.append([label, metrics.auc, metrics.rig, *((gain.rig, gain.auc) if gain else ("reference",) * 2)])
    table = Table(model, [heading, "AUC", "RIG", "RIG gain", "AUC gain"], rows, ["", ".4f", ".4f", "+.4f", "+.4f"])
    rigs = {label: gain.rig for label, gain in gains.items()}
    series = [Series(model, list(rigs), list(rigs.values()))]
    chart = Chart("dot", f"{model}: gain over {reference}", heading, GAIN_AXIS, series, 0)
    if any(gain.low is None for gain in rigs.values()):
        return Finding(f"There is too little data to judge {model}.", [table], [chart])
    seed = rigs[luck].value if luck in rigs else None

    def beats(one: str, other: str) -> bool:
        """Beyond both the interval and the effect of another seed."""
        gain = judge.gain(one, other).rig
        return gain.side_of(0) > 0 and (gain.value or 0) > abs(seed or 0)

    groups = {
        f"Better than “{reference}” in RIG": [label for label in variants if beats(label, reference)],
        f"Worse than “{reference}” in RIG": [label for label in variants if beats(reference, label)],
    }
    said = [
        f"{title}: {listed([f'{label} by {abs(rigs[label].value or 0):.4f}' for label in labels])}."
        for title, labels in groups.items()
        if labels
    ]
    if sum(map(len, groups.values())) < len(variants):
        said.append("The rest are within noise." if said else f"Nothing differs from “{reference}” beyond noise.")
    said += [] if seed is None else [f"Another seed alone moves RIG by {seed:+.4f}."]
    holds = claim(beats) if claim else any(beats(label, reference) for label in variants)
    return Finding(" ".join(said), [table], [chart], holds)


def has_grown(first: Estimate, last: Estimate) -> bool | None:
    """Whether a gain ends up beyond noise, and above the whole interval that it began with."""
    if first.high is None or last.value is None or last.low is None:
        return None
    return last.side_of(0) > 0 and last.value > first.high
