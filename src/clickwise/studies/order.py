"""`analyze`: whether order matters in a log."""

from collections.abc import Mapping
from typing import Any

from clickwise.config import DEFAULT_MEMORY, ConfigSource, make_config, memory_bytes
from clickwise.evaluation import analyze as analysis
from clickwise.evaluation.document import Report
from clickwise.io.reader import open_log
from clickwise.system.progress import progress

# What the analysis holds for each row, at its peak.
ROW_BYTES = 400


def analyze(
    log: Any,
    *,
    config: ConfigSource = None,
    seed: int | None = None,
    columns: Mapping[str, str] | None = None,
    skip_bad_rows: bool = False,
    memory: str | int = DEFAULT_MEMORY,
) -> Report:
    """The data figures of Zhang et al. (2014), and a verdict. No model is trained."""
    settings, budget = (
        make_config(config, seed=seed, columns=columns, skip_bad_rows=skip_bad_rows),
        memory_bytes(memory),
    )
    with open_log(log, settings.log, need=("click",), memory=budget // 2) as opened, progress("Analyzing"):
        title, most_rows = f"Does order matter in {opened.name}?", min(analysis.MAX_ROWS, budget // ROW_BYTES)
        return analysis.analyze(opened, title=title, seed=settings.seed, most_rows=most_rows)
