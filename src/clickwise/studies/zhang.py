"""The studies of Zhang et al. (2014), and those of its future work. Each is of one recurrent model."""

from collections.abc import Callable
from typing import Any

import polars as pl

from clickwise.evaluation.intervals import Judge
from clickwise.evaluation.sections import Cell, Chart, Series, Table
from clickwise.evaluation.slices import slices_of
from clickwise.models.config import NetworkConfig
from clickwise.studies.runner import Entry, ExperimentRunner
from clickwise.studies.variants import (
    GAIN_AXIS,
    Beats,
    Finding,
    UnanswerableError,
    has_grown,
    hold_against,
    part_of,
    scores_of,
    standing,
)
from clickwise.training.recipes import Net, network_settings, plan_of
from clickwise.training.trainer import has_sequences

UNFOLDINGS = (1, 2, 3, 5, 8, 16)
LAYERS = (1, 2, 3)
KEYS = {"user": "user", "user_ad": "(user, ad)", "user_query": "(user, query)"}
KEYS |= {"advertiser": "advertiser", "system": "whole system"}
# Accumulation periods are set so that about these shares of the measured rows are past them.
SHARES_PAST = (0.75, 0.5, 0.25, 0.1)


def settings_of(runner: ExperimentRunner, model: str) -> NetworkConfig:
    """Those of a model that has a recurrent state on this log."""
    net = plan_of(model).recipe
    assert isinstance(net, Net)
    settings = network_settings(net, runner.training_set.config.network)
    if not has_sequences(runner.data, settings.sequence):
        raise UnanswerableError(f"the log has no {settings.sequence.replace('_', ' or ')} column")
    return settings


def _with_rivals(runner: ExperimentRunner, model: str) -> dict[str, Entry]:
    """The LR and the NN that have the model's features, and then the model."""
    settings_of(runner, model)
    prefix = "zhang-" * model.startswith("zhang-")
    return {name: Entry(plan_of(name)) for name in (f"{prefix}lr", f"{prefix}nn", model)}


def sequence(runner: ExperimentRunner, model: str) -> Finding:
    scored = scores_of(runner, _with_rivals(runner, model))
    lr, nn, _ = scored.scores
    views = {"all rows": Judge(scored)}
    views |= {zone.name: Judge(part_of(scored, zone.rows)) for zone in slices_of(scored.rows) if zone.family == "zone"}
    table, chart = _by_view(views, "Rows", model)
    gains = {rival: views["all rows"].gain(model, rival).rig for rival in (nn, lr)}
    holds = None if gains[nn].low is None else all(gain.side_of(0) > 0 for gain in gains.values())
    return Finding(" ".join(f"{standing(model, *each)}." for each in gains.items()), [table], [chart], holds)


def history(runner: ExperimentRunner, model: str) -> Finding:
    if "user" not in runner.data.layout.fields:
        raise UnanswerableError("the log has no user column")
    scored, user = scores_of(runner, _with_rivals(runner, model)), pl.col("user")
    first, measured = runner.cache.rows - scored.rows.height, scored.rows.select("user")
    before = pl.DataFrame(schema={"user": pl.UInt64, "len": pl.Int64})
    for chunk in runner.cache:
        seen = chunk.facts[: max(first - chunk.first, 0)].join(measured, on="user", how="semi")
        before = pl.concat([before, seen.select("user", len=pl.lit(1, pl.Int64))]).group_by("user").sum()
    earlier = measured.join(before, on="user", how="left", maintain_order="left").select(
        pl.when(user != 0).then(pl.col("len").fill_null(0) + pl.int_range(pl.len()).over(user)).otherwise(0)
    )["len"]
    periods = sorted({0, *(int(earlier.quantile(1 - share) or 0) for share in SHARES_PAST)})
    views = {f"{period:,}": Judge(part_of(scored, (earlier >= period).arg_true().to_numpy())) for period in periods}
    table, chart = _by_view(views, "Earlier impressions, at least", model)
    nn, longest = list(scored.scores)[1], list(views)[-1]
    overall, last = (views[period].gain(model, nn).rig for period in ("0", longest))
    said = f"On all rows, {standing(model, nn, overall)}. Past {longest} impressions, {standing(model, nn, last)}."
    return Finding(said, [table], [chart], has_grown(overall, last))


def _by_view(views: dict[str, Judge], heading: str, model: str) -> tuple[Table, Chart]:
    """Each model's figures on some sets of rows, and the gain of `model` over the others."""
    names = list(next(iter(views.values())).scored.scores)
    figures = [(label, name) for label in ("AUC", "RIG") for name in names]
    rows: list[list[Cell]] = [
        [view, judge.scored.rows.height, *(getattr(judge.tally(name).metrics, f.lower()) for f, name in figures)]
        for view, judge in views.items()
    ]
    series = [
        Series(f"over {other}", list(views), [judge.gain(model, other).rig for judge in views.values()])
        for other in names[:-1]
    ]
    table = Table(model, [heading, "Size", *(f"{name} {label}" for label, name in figures)], rows)
    return table, Chart("dot", f"Gain of {model}", heading, GAIN_AXIS, series, 0)


def state(runner: ExperimentRunner, model: str) -> Finding:
    settings_of(runner, model)
    entries = {"state on": Entry(plan_of(model)), "state off": Entry(plan_of(model), stateless=True)}
    return hold_against(runner, model, "Scoring", entries, "state on", lambda beats: beats(*entries))


def _vary(
    runner: ExperimentRunner,
    model: str,
    heading: str,
    setting: str,
    labels: dict[Any, str],
    claim: Callable[[Beats], bool] | None = None,
) -> Finding:
    plan, usual = plan_of(model), getattr(settings_of(runner, model), setting)
    entries = {label: Entry(plan, () if value == usual else ((setting, value),)) for value, label in labels.items()}
    return hold_against(runner, model, heading, entries, labels[usual], claim)


def _counted(counts: set[int], noun: str) -> dict[int, str]:
    return {count: f"{count} {noun}{'s' * (count > 1)}" for count in sorted(counts)}


def unfolding(runner: ExperimentRunner, model: str) -> Finding:
    steps = _counted({*UNFOLDINGS, settings_of(runner, model).unfold}, "step")

    def three_are_best(beats: Beats) -> bool:
        return beats(steps[3], steps[1]) and not any(beats(other, steps[3]) for other in steps.values())

    return _vary(runner, model, "Unfolding", "unfold", steps, three_are_best)


def layers(runner: ExperimentRunner, model: str) -> Finding:
    depths = _counted({*LAYERS, settings_of(runner, model).recurrent_layers}, "layer")
    return _vary(runner, model, "Depth", "recurrent_layers", depths)


def keys(runner: ExperimentRunner, model: str) -> Finding:
    possible = {key: label for key, label in KEYS.items() if has_sequences(runner.data, key)}
    return _vary(runner, model, "Sequence key", "sequence", possible)
