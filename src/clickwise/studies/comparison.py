"""`compare`: many models on one time split, and which of them to ship."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import polars as pl

from clickwise.config import DEFAULT_MEMORY, ConfigSource, make_config, split_names
from clickwise.errors import UserError
from clickwise.evaluation.columns import free_name, scored, top_position
from clickwise.evaluation.intervals import Judge
from clickwise.evaluation.release import is_miscalibrated
from clickwise.evaluation.report import Report, build_report
from clickwise.evaluation.scored import Scored
from clickwise.studies.registry import STUDIES, overview, plan_studies
from clickwise.studies.runner import Entry, ExperimentRunner, Result
from clickwise.studies.variants import Finding
from clickwise.system.progress import logger
from clickwise.training.grid_search import choice_notes
from clickwise.training.recipes import MODELS, describe, plan_of
from clickwise.training.trainer import has_sequences
from clickwise.training.training_set import open_training_set


def compare(
    log: Any,
    *,
    models: str | Sequence[str] | None = None,
    studies: bool | str | Sequence[str] = True,
    baseline: str | None = None,
    config: ConfigSource = None,
    seed: int | None = None,
    columns: Mapping[str, str] | None = None,
    features: str | Sequence[str] = (),
    numeric: str | Sequence[str] = (),
    vectors: str | Sequence[str] = (),
    test_from: str | datetime | None = None,
    baseline_column: str | None = None,
    skip_bad_rows: bool = False,
    memory: str | int = DEFAULT_MEMORY,
) -> Report:
    """Train `models`, or else all, and measure them on the same late rows. The log options are those of `train`.

    `studies` names those to run; True is all that are of these models. Gains are over the model `baseline`, or else
    the production score in `baseline_column`, `lr`, or the first model.
    """
    names = list(dict.fromkeys(MODELS if models is None else split_names(models)))
    if not names:
        raise UserError(f"Name at least one model to compare. Choose from: {', '.join(MODELS)}.")
    names += [baseline] if baseline and baseline not in names else []
    plans = {name: plan_of(name) for name in names}
    to_study = plan_studies(None if studies is True else split_names(studies), names)
    stated: dict[str, Any] = {"columns": columns, "features": features, "numeric": numeric, "vectors": vectors}
    settings = make_config(config, seed=seed, skip_bad_rows=skip_bad_rows, **stated)
    results: dict[str, Result] = {}
    findings: dict[str, dict[str, Finding]] = {study: {} for study, _ in to_study}
    facts = pl.DataFrame()
    with open_training_set(log, settings, test_from, baseline_column, memory) as training_set:
        # One feature set at a time, so that each has the whole memory budget, as it has in `train`.
        for feature_set in dict.fromkeys(plan_of(name).features for name in (*names, *(m for _, m in to_study))):
            runner = ExperimentRunner(training_set, feature_set)
            for name in (name for name in names if plans[name].features == feature_set):
                logger.info("Model %d of %d: %s", len(results) + 1, len(names), name)
                results[name] = runner.result(Entry(plans[name]))
            for study, model in to_study:
                if plan_of(model).features == feature_set:
                    logger.info("Study: %s, of %s", study, model)
                    findings[study][model] = STUDIES[study].run(runner, model)
            # A feature set with counters can also tell new ads from known ones.
            facts = max(facts, runner.facts, key=lambda frame: frame.width)
            top, cells = top_position(runner.data.layout), has_sequences(runner.data, "user")
            del runner

    logger.info("Measuring ...")
    pclicks = {name: results[name].pclick for name in names}
    order, reason = _ranking(Scored(facts, pclicks), results)
    production = baseline_column and free_name(baseline_column, names)
    notes = [
        f"Every model was {training_set.spans.describe(len(facts))}.",
        *([f"auto is {describe(results['auto'].recipe, cells)}."] if "auto" in results else []),
        *(note for name in names for note in choice_notes(name, results[name].chosen)),
        *([] if cells else ["The log has no user column, so networks that follow users have no recurrent cell."]),
        "Intervals cover the luck of the measured rows, and not that of the training seed.",
    ]
    both = scored(facts, {name: pclicks[name] for name in order}, production)
    report = build_report(
        both,
        title=f"{len(names)} model{'s' * (len(names) > 1)} on {training_set.log.name}",
        baseline=baseline or production or ("lr" if "lr" in names else names[0]),
        top_position=top,
        costs={name: {"seconds": result.seconds, "bytes": result.bytes} for name, result in results.items()},
        notes=notes,
        studies=[STUDIES[study].section(found) for study, found in findings.items()],
        lead=overview(findings) if findings else None,
        is_test_span=True,
    )
    if reason is None:
        return replace(report, figures=report.figures | {"pick": None})
    pick, lead = order[0], Judge(both).gain(order[0], production).rig.side_of(0) if production else 1
    if lead < 0:
        headline, advice = f"Keep {production}.", f"But {production} beats it, so there is nothing to ship."
    elif lead == 0:
        headline, advice = f"Nothing clearly beats {production}.", f"To try it, train it with --model {pick}."
    else:
        headline, advice = f"The pick is {pick}.", f"Train it with --model {pick}."
    sentences, figures = [f"{reason} {advice}", *report.findings], report.figures | {"pick": None if lead < 0 else pick}
    verdict = f"{headline} {report.verdict}".replace(f"{pick}. {pick} is ", f"{pick}, which is ", 1)
    return replace(report, verdict=verdict, findings=sentences, figures=figures)


def _ranking(both: Scored, results: Mapping[str, Result]) -> tuple[list[str], str | None]:
    """The pick and then the others by RIG, and why it is the pick, if the rows allow one."""
    judge, sound = Judge(both), {}
    for name in both.scores:
        sound[name] = not is_miscalibrated(judge.calibration(judge.ranked(name)))
        judge.tally(name)
    order = sorted(both.scores, key=lambda name: -(judge.tally(name).metrics.rig or 0))
    candidates = [name for name in order if sound[name]] or order
    gains = {name: judge.gain(name, candidates[0]).rig for name in candidates}
    if len(order) < 2 or gains[candidates[0]].low is None:
        return order, None
    close = [name for name, gain in gains.items() if gain.side_of(0) == 0]
    pick = min(close, key=lambda name: results[name].stages)
    among = f" of the {'trained' if candidates[0] == order[0] else 'calibrated'} models"
    if pick == candidates[0]:
        reason = f"No simpler model is within noise of {pick}, the best{among}."
    else:
        reason = f"{pick} is the simplest model within noise of {candidates[0]}, the best{among}."
    return [pick, *(name for name in order if name != pick)], reason
