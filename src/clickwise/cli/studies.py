"""The commands that ask questions of a log or a model."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from clickwise.cli import options
from clickwise.cli.models import show
from clickwise.errors import UserError

ReportFolder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where report.html and metrics.json go.")]


def check_report_folder(output: Path, logs: list[str], shared: dict[str, Any]) -> None:
    from clickwise.config import make_config
    from clickwise.io.outputs import refuse_report_overwriting
    from clickwise.system.files import check_writable

    check_writable(output)
    stated = {name: shared[name] for name in ("columns", "features", "numeric", "vectors") if name in shared}
    refuse_report_overwriting(output, logs, shared["config"], config=make_config(shared["config"], **stated).log)


@options.reads_logs(*options.TRAINING, "baseline_column")
def compare(
    logs: options.Logs,
    output: ReportFolder,
    models: Annotated[str | None, Option(metavar="A,B", help="The models to train. By default, all.")] = None,
    studies: Annotated[
        str | None, Option(metavar="A,B", help="The papers' studies to run, or none. By default, those of the models.")
    ] = None,
    baseline: Annotated[str | None, Option(metavar="MODEL", help="The model that gains are measured over.")] = None,
    **shared: Any,
) -> None:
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
    report = comparison.compare(logs, models=models, studies=chosen, baseline=baseline, **shared)
    report.write(output)
    for study in report.figures["studies"]:
        print(f"\n{study.title}", *study.findings, sep="\n  ")
    show(report, output)


@options.reads_logs("config", "seed", "skip_bad_rows")
def analyze(logs: options.Logs, output: ReportFolder, **shared: Any) -> None:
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


@options.reads_logs(*options.TRAINING)
def tune(
    logs: options.Logs,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="Where the settings go. It is never overwritten.")
    ] = Path("tuned.toml"),
    model: Annotated[str | None, Option(metavar="NAME", help="The model to tune, as in `train`.")] = None,
    minutes: Annotated[float, Option(metavar="N", help="The time budget.")] = 5,
    trials: Annotated[int | None, Option(metavar="N", help="Stop after so many trials, if that is sooner.")] = None,
    **shared: Any,
) -> None:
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
    found = tuning.tune(logs, model=model, minutes=minutes, trials=trials, **shared)
    found.write(output)
    print(f"\n{found}\nTo use them, add --config {output} to `train`.")


@options.reads_logs("frozen")
def explain(
    model: options.ModelFolder,
    logs: options.Logs,
    row: Annotated[int, Option(metavar="N", help="The row's place in the input, from 0 and without the header.")],
    json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
    **shared: Any,
) -> None:
    """Show which features, and how much of the user's history, moved one prediction.

    \b
    Example:
      clickwise explain model later.parquet --row 1200
    """
    import msgspec

    from clickwise.studies import explanation

    found = explanation.explain(model, logs, row, **shared)
    print(msgspec.json.format(msgspec.json.encode(found)).decode() if json else found)
