"""What most studies come to: variants of a model, each held against one of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clickwise.evaluation.intervals import Judge
from clickwise.evaluation.resampling import Estimate
from clickwise.evaluation.scored import Scored
from clickwise.evaluation.sections import Cell, Chart, Series, Table, show
from clickwise.studies.runner import Entry, ExperimentRunner

GAIN_AXIS = "RIG gain, with 95% interval"
STANDINGS = {1: "beats", 0: "is within noise of", -1: "is behind"}


class Finding(NamedTuple):
    """What one study shows of one model."""

    sentence: str
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()


class UnanswerableError(Exception):
    """The log lacks what a study needs. The message says what."""


def scores_of(runner: ExperimentRunner, entries: Mapping[str, Entry]) -> Scored:
    return Scored(runner.facts, {label: runner.result(entry).pclick for label, entry in entries.items()})


def part_of(scored: Scored, wanted: np.ndarray) -> Scored:
    return Scored(scored.rows.filter(wanted), {name: pclick[wanted] for name, pclick in scored.scores.items()})


def standing(name: str, other: str, gain: Estimate) -> str:
    if gain.low is None:
        return f"there is too little data to compare {name} with {other}"
    return f"{name} {STANDINGS[gain.side_of(0)]} {other}, at a RIG gain of {show(gain, '+.4f')}"


def hold_against(
    runner: ExperimentRunner, model: str, heading: str, entries: Mapping[str, Entry], reference: str
) -> Finding:
    """`heading` says what the labels of `entries` are. Where they are trained anew, so is the reference."""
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
    if len(rigs) == 1:
        ((label, rig),) = rigs.items()
        return Finding(f"{model}: {standing(label, reference, rig)}.", [table])
    series = [Series(model, list(rigs), list(rigs.values()))]
    chart = Chart("dot", f"{model}: gain over {reference}", heading, GAIN_AXIS, series, 0)
    seed = rigs.pop(luck).value
    aside = "" if seed is None else f" Another seed alone moves RIG by {seed:+.4f}."
    return Finding(f"{model}: {_summary(rigs, reference, abs(seed or 0))}.{aside}", [table], [chart])


def _summary(gains: Mapping[str, Estimate], reference: str, luck: float) -> str:
    """A difference counts if it is beyond both its interval and the `luck` of another seed."""
    if any(gain.low is None for gain in gains.values()):
        return "too little data"
    sides = {label: gain.side_of(0) * (abs(gain.value or 0) > luck) for label, gain in gains.items()}
    better, worse = ([label for label in gains if sides[label] == side] for side in (1, -1))
    behind = f". Behind it: {', '.join(worse)}" if worse else ""
    if not better:
        return f"nothing beats {reference} beyond noise{behind}"
    best = max(better, key=lambda label: gains[label].value or 0)
    return f"{len(better)} of {len(gains)} beat {reference}, and {best} most, by {show(gains[best], '+.4f')}{behind}"
