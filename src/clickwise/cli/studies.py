"""The commands that ask questions of a log or a model."""

import os
from pathlib import Path
from typing import Any

import click
from click import option

from clickwise.cli import options
from clickwise.cli.models import show
from clickwise.errors import UserError

report_folder = options.output("DIR", "Where report.html and metrics.json go.")


def check_report_folder(output: Path, logs: tuple[str, ...], shared: dict[str, Any]) -> None:
    from clickwise.config import make_config
    from clickwise.io.outputs import refuse_report_overwriting
    from clickwise.system.files import check_writable

    check_writable(output)
    stated = {name: shared[name] for name in ("columns", "features", "numeric", "vectors") if name in shared}
    refuse_report_overwriting(output, logs, shared["config"], config=make_config(shared["config"], **stated).log)


@click.command
@options.logs
@report_folder
@option("--models", metavar="A,B", help="The models to train. By default, all.")
@option("--studies", metavar="A,B", help="The papers' studies to run, or none. By default, those of the models.")
@option("--baseline", metavar="MODEL", help="The model that gains are measured over.")
@options.reads_logs(*options.TRAINING, "baseline_column")
def compare(logs: tuple[str, ...], output: Path, studies: str | None, **shared: Any) -> None:
    """Train many models on one time split, and report which to ship.

    \b
    Examples:
      clickwise compare log.parquet -o report
      clickwise compare log.parquet -o report --models lr,gru,gru+gbdt --studies none
      clickwise compare log.parquet -o report --models zhang-lr,zhang-nn,zhang-rnn --studies state,unfolding
    """
    from clickwise.studies import comparison

    check_report_folder(output, logs, shared)
    chosen = True if studies is None else studies != "none" and studies
    report = comparison.compare(logs, studies=chosen, **shared)
    report.write(output)
    for study in report.figures["studies"]:
        print(f"\n{study.title}", *study.findings, sep="\n  ")
    show(report, output)


@click.command
@options.logs
@report_folder
@options.reads_logs("config", "seed", "skip_bad_rows")
def analyze(logs: tuple[str, ...], output: Path, **shared: Any) -> None:
    """Say whether order matters in a log: dwell, quick-backs, topics and positions. No model is trained.

    \b
    Example:
      clickwise analyze log.parquet -o analysis
    """
    from clickwise.studies import order

    check_report_folder(output, logs, shared)
    report = order.analyze(logs, **shared)
    report.write(output)
    print("", *report.findings, sep="\n")
    show(report, output)


@click.command
@options.logs
@options.output("FILE", "Where the settings go. It is never overwritten.", "tuned.toml")
@option("--model", metavar="NAME", help="The model to tune, as in `train`.")
@option("--minutes", default=5.0, metavar="N", help="The time budget.")
@option("--trials", type=int, metavar="N", help="Stop after so many trials, if that is sooner.")
@options.reads_logs(*options.TRAINING)
def tune(logs: tuple[str, ...], output: Path, **shared: Any) -> None:
    """Search network and tree settings on time-ordered folds, and write them as a config for `train`.

    \b
    Examples:
      clickwise tune log.parquet
      clickwise tune log.parquet --config clickwise.toml --model gru+gbdt --minutes 30 -o tuned.toml
    """
    if os.path.exists(os.path.realpath(output)):
        raise UserError(f"{output} exists, and is left as it is. Name another with -o.")
    from clickwise.studies import tuning
    from clickwise.system.files import check_writable

    check_writable(output.parent)
    found = tuning.tune(logs, **shared)
    found.write(output)
    print(f"\n{found}\nTo use them, add --config {output} to `train`.")


@click.command
@options.model_folder
@options.logs
@option(
    "--row", type=int, required=True, metavar="N", help="The row's place in the input, from 0 and without the header."
)
@option("--json", is_flag=True, help="Print every figure as JSON.")
@options.reads_logs("frozen")
def explain(model: Path, logs: tuple[str, ...], row: int, json: bool, **shared: Any) -> None:
    """Show which features, and how much of the user's history, moved one prediction.

    \b
    Example:
      clickwise explain model later.parquet --row 1200
    """
    import msgspec

    from clickwise.studies import explanation

    found = explanation.explain(model, logs, row, **shared)
    print(msgspec.json.format(msgspec.json.encode(found)).decode() if json else found)
