"""A trained model: what `train` gives and `load` reads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import polars as pl
import xxhash

from clickwise.config import DEFAULT_MEMORY, Config, memory_bytes
from clickwise.errors import UserError
from clickwise.features.fold import State
from clickwise.features.layout import Layout
from clickwise.features.timeline import saved_clock
from clickwise.log.reader import Log, open_log
from clickwise.log.schema import KEPT_PREFIX, ROW
from clickwise.log.values import parse_position
from clickwise.log.writer import write_table
from clickwise.models.stage import Stage, unpack
from clickwise.models.storage import read_folder, split_arrays, write_folder
from clickwise.models.stream import Stream
from clickwise.progress import logger
from clickwise.remote import Site, site_at
from clickwise.scoring import Part, Results, Seen, score_log
from clickwise.scratch import scratch_errors, scratch_folder
from clickwise.settings import convert_settings

if TYPE_CHECKING:
    from clickwise.evaluation.document import Report

Location = str | PathLike[str]


@dataclass(frozen=True, repr=False)
class Model:
    """It never changes: each call starts from the state at its cut-off.

    A log is a path, a folder, a glob or a list of them, or a Polars, pandas or Arrow table.
    """

    config: Config
    layout: Layout
    recipe: dict[str, Any]
    stage: Stage
    state: State
    sources: Sequence[str] = ()  # Digests of the training files, where they have no time.
    matching: dict[str, Any] = field(default_factory=dict)  # What ad selection has learned.
    kept: dict[str, np.ndarray] = field(default_factory=dict)  # Recent examples, for `update`.
    report: "Report | None" = None  # Of its training, in the process that trained it.

    def __repr__(self) -> str:
        return f"<Clickwise model {self.name} {self.id}>"

    @property
    def name(self) -> str:
        return self.config.model

    @cached_property
    def id(self) -> str:
        text, arrays = split_arrays([self.stage.pack(), self.state["scorer"]["beliefs"], self._clock])
        digest = xxhash.xxh3_64(text.encode())
        for array in arrays.values():
            digest.update(array.ravel().data)
        return digest.hexdigest()[:12]

    @property
    def cut_off(self) -> int | None:
        """The time of the last page that it knows, in microseconds since 1970."""
        return self._clock["time"] if self.layout.timed else None

    @property
    def _clock(self) -> dict[str, Any]:
        return saved_clock(self.state["features"]["timeline"])

    def start(self) -> Stream:
        return Stream(self.layout, self.stage, self.state)

    def predict(
        self,
        log: Any,
        *,
        position: str | int | None = None,
        frozen: bool = False,
        columns: Mapping[str, str] | None = None,
        memory: str | int = DEFAULT_MEMORY,
        ray: str | None = None,
    ) -> np.ndarray:
        """Each row's click probability, in input order: at its own position, or else as if first at `position`.

        Unless `frozen`, a log with clicks is learned from as it is scored, as production would have. `ray` is the
        address of a Ray cluster to share the work out on.
        """
        with site_at(ray) as site, self.open(log, frozen=frozen, columns=columns, memory=memory) as opened:
            pclick = np.empty(opened.rows)

            def fill() -> None:
                for part in self.score(opened, frozen, position, site):
                    pclick[part.frame[ROW].to_numpy()] = part.pclick

            site.run(fill)
            return pclick

    def write_predictions(
        self,
        log: Any,
        output: Location,
        *,
        keep: Sequence[str] = (),
        position: str | int | None = None,
        frozen: bool = False,
        columns: Mapping[str, str] | None = None,
        memory: str | int = DEFAULT_MEMORY,
        ray: str | None = None,
    ) -> int:
        """Write the columns to `keep` and `pclick` as Parquet or CSV, and give the number of rows."""
        if "pclick" in keep:
            raise UserError("A column named pclick cannot be kept: that is the name of the output.")
        kept = [pl.col(KEPT_PREFIX + name) for name in dict.fromkeys(keep)]
        with (
            site_at(ray) as site,
            self.open(log, frozen=frozen, columns=columns, memory=memory, keep=keep) as opened,
            scratch_folder() as scratch,
        ):

            def collect() -> Results:
                results = Results(memory_bytes(memory) // 2, lambda: scratch)
                for part in self.score(opened, frozen, position, site):
                    with scratch_errors():
                        results.add(part.frame.select(ROW, *kept, pclick=part.pclick))
                return results

            table = site.run(collect).in_input_order().rename({KEPT_PREFIX + name: name for name in keep})
            write_table(table, Path(output))
            return opened.rows

    def evaluate(self, log: Any, **options: Any) -> "Report":
        """Measure the model on the rows after its cut-off. The options are those of `clickwise.assess.evaluate`."""
        from clickwise.assess import evaluate

        return evaluate(self, log, **options).report

    def catch_up(self, stream: Stream, log: Any) -> int:
        """Fold the rows of a log that `stream` has not seen, and give their number."""
        with self.open(log, need=("click",)) as opened:
            seen = Seen(stream, opened, self.sources)
            return sum(len(part.frame) for part in score_log(stream, opened, seen, frozen=False) if not part.in_sample)

    def save(self, path: Location) -> None:
        settings = {"config": msgspec.to_builtins(self.config), "recipe": self.recipe, "sources": self.sources}
        parts = {"settings": settings, "layout": msgspec.to_builtins(self.layout), "weights": self.stage.pack()}
        write_folder(Path(path), "model", parts | {"state": self.state, "matching": self.matching, "sample": self.kept})
        if self.report:
            self.report.write(Path(path))

    def open(
        self,
        log: Any,
        *,
        frozen: bool = False,
        columns: Mapping[str, str] | None = None,
        memory: str | int = DEFAULT_MEMORY,
        need: Sequence[str] = (),
        **options: Any,
    ) -> Log:
        """Read a log as the training log was read. It must have every column that the features come from."""
        settings = msgspec.to_builtins(self.config.log)
        settings["columns"] = settings.get("columns", {}) | dict(columns or {})
        config = convert_settings(settings, type(self.config.log), "The settings")
        opened = open_log(log, config, need=(*need, *self.layout.fields), memory=memory_bytes(memory) // 2, **options)
        if self.layout.timed and "click" in opened.columns and "time" not in opened.columns and not frozen:
            opened.__exit__()
            raise UserError(
                f"{opened.name} has no time column, which the model needs to learn from its clicks. "
                "Name it with --column time=NAME, or score it from the stored state with --frozen."
            )
        return opened

    def score(
        self, log: Log, frozen: bool, position: str | int | None = None, site: Site | None = None
    ) -> Iterator[Part]:
        stream, frozen, in_sample = self.start(), frozen or "click" not in log.columns, 0
        code = None if position is None else parse_position(position)
        if site:
            site.spread(stream.fold, stream.scorer)
        for part in score_log(stream, log, Seen(stream, log, self.sources), frozen, code):
            in_sample += part.in_sample * len(part.frame)
            yield part
        if in_sample:
            logger.warning(
                "%s of %s rows are in-sample: they come before the model's cut-off, so it knows their clicks.",
                *(f"{count:,}" for count in (in_sample, log.rows)),
            )
        if in_sample < log.rows:
            how = "from the stored state" if frozen else "learning from earlier clicks as production would have"
            logger.info("Scored %s rows, %s. The model is unchanged.", f"{log.rows - in_sample:,}", how)


def load(path: Location) -> Model:
    """Read a model folder. A damaged one is refused."""
    parts = read_folder(Path(path), "model")
    settings, layout = parts["settings"], msgspec.convert(parts["layout"], Layout)
    config, stage = msgspec.convert(settings["config"], Config), unpack(parts["weights"])
    state, matching, kept = parts["state"], parts["matching"], parts["sample"]
    return Model(config, layout, settings["recipe"], stage, state, settings["sources"], matching, kept)
