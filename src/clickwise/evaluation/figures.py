"""Every number of a model report."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from clickwise.evaluation.experiments import Arm, Split, compare_experiments
from clickwise.evaluation.intervals import Gain, Judge
from clickwise.evaluation.metrics import Metrics, Ranked
from clickwise.evaluation.resampling import Estimate
from clickwise.evaluation.scored import Scored
from clickwise.evaluation.slices import slices_of

CURVE_POINTS = 12


class Measured(Metrics, frozen=True):
    """A model on some rows."""

    predicted_clicks: float
    calibration: Estimate  # predicted/actual with its interval
    gain: Gain | None = None


class CurvePoint(msgspec.Struct, frozen=True):
    predicted: float
    actual: Estimate


class ModelFigures(Measured, frozen=True, kw_only=True):
    rig_estimate: Estimate
    page_auc: float | None
    top: Measured | None
    calibration_curve: list[CurvePoint]
    seconds: float | None
    bytes: float | None


@dataclass(frozen=True)
class Figures:
    rows: int
    clicks: float
    click_rate: float | None
    baseline: str | None
    models: dict[str, ModelFigures]
    slices: dict[str, dict[str, dict[str, Measured]]]  # family, slice, model
    best: str | None  # by RIG, among models that scored every row
    close_to_best: list[str]  # not behind it beyond noise
    experiments: dict[str, Arm]
    split: Split | None  # of the latest live test

    @property
    def main(self) -> str:
        return next(iter(self.models))

    def relabelled(self, labels: Mapping[str, str]) -> Figures:
        """With other names for some models."""

        def keyed[T](models: Mapping[str, T]) -> dict[str, T]:
            return {labels.get(name, name): figures for name, figures in models.items()}

        return replace(
            self,
            models=keyed(self.models),
            slices={
                family: {name: keyed(each) for name, each in parts.items()} for family, parts in self.slices.items()
            },
            baseline=self.baseline and labels.get(self.baseline, self.baseline),
            best=self.best and labels.get(self.best, self.best),
            close_to_best=[labels.get(name, name) for name in self.close_to_best],
        )


def compute(scored: Scored, baseline: str | None, costs: dict[str, dict[str, float]]) -> Figures:
    judge, parts = Judge(scored), slices_of(scored.rows)
    has_top = "top" in scored.rows.columns and scored.rows["top"].any()
    models = {}
    slices: dict[str, dict[str, dict[str, Measured]]] = {}

    def measured(rows: Ranked, metrics: Metrics, gain: Gain | None = None) -> Measured:
        predicted, ratio = float(rows.predicted.sum()), judge.calibration(rows)
        return Measured(**msgspec.structs.asdict(metrics), predicted_clicks=predicted, calibration=ratio, gain=gain)

    def overall(name: str, rows: Ranked, top: bool) -> Measured:
        metrics = judge.tally(name, top=top).metrics
        return measured(rows, metrics, None if baseline in (None, name) else judge.gain(name, str(baseline), top=top))

    # The baseline goes first, so that its tallies are ready for every gain.
    for name in sorted(scored.scores, key=lambda name: name != baseline):
        rows = judge.ranked(name)
        models[name] = ModelFigures(
            **msgspec.structs.asdict(overall(name, rows, False)),
            rig_estimate=judge.rig(name),
            page_auc=rows.page_auc(scored.column("page")),
            top=overall(name, rows.where(scored.flag("top")), True) if has_top else None,
            calibration_curve=_curve(judge, rows),
            seconds=costs.get(name, {}).get("seconds"),
            bytes=costs.get(name, {}).get("bytes"),
        )
        rank = np.full(scored.rows.height, -1)
        rank[rows.row] = np.arange(len(rows.row))
        for part in parts:
            ranks = np.sort(rank[part.rows])
            inside = rows.take(ranks[ranks >= 0])
            slices.setdefault(part.family, {}).setdefault(part.name, {})[name] = measured(inside, inside.metrics())

    models = {name: models[name] for name in scored.scores}
    rigs = {name: model.rig for name, model in models.items() if model.rig is not None and name not in judge.with_gaps}
    best = max(rigs, key=rigs.__getitem__) if rigs else None
    close = [name for name in rigs if best not in (None, name) and judge.gain(name, str(best)).rig.side_of(0) == 0]
    clicks, impressions = (float(scored.column(name).sum(dtype=np.float64)) for name in ("click", "impressions"))
    rate = clicks / impressions if impressions else None
    experiments, split = compare_experiments(scored, judge.resampler)
    return Figures(scored.rows.height, clicks, rate, baseline, models, slices, best, close, experiments, split)


def _curve(judge: Judge, rows: Ranked) -> list[CurvePoint]:
    """Actual against predicted click rate, in bins of equal rows that never split tied scores."""
    if not len(rows.p):
        return []
    starts = np.unique(np.searchsorted(rows.p, rows.p[np.arange(CURVE_POINTS) * len(rows.p) // CURVE_POINTS]))
    points = []
    for index in np.split(np.arange(len(rows.p)), starts[1:]):
        part = rows.take(index)
        clicks, impressions = judge.resampler.sums(part.row, part.clicks, part.clicks + part.skips)
        if impressions.any():
            actual = judge.resampler.estimate(np.divide, clicks, impressions)
            points.append(CurvePoint(float(part.predicted.sum() / impressions.sum()), actual))
    return points
