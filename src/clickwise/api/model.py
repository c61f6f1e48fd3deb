"""A trained model: what `train` gives and `load` reads."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import polars as pl
import xxhash

from clickwise.api.backend import backend_at
from clickwise.api.migrations import migrate_model
from clickwise.api.scoring import Part, Results, Seen, score_log
from clickwise.config import DEFAULT_MEMORY, Config, memory_bytes
from clickwise.errors import UserError
from clickwise.events.discounts import find_discounts
from clickwise.events.timeline import saved_clock
from clickwise.features.layout import Layout
from clickwise.io.deletions import NO_DELETIONS, not_among
from clickwise.io.outputs import Location, refuse_overwriting
from clickwise.io.reader import Log, open_log
from clickwise.io.writer import write_table
from clickwise.models.stage import Stage, unpack
from clickwise.models.stream import Stream
from clickwise.schema.roles import KEPT_PREFIX, ROW
from clickwise.schema.targets import CLICKS
from clickwise.schema.times import is_in_future, iso_time
from clickwise.schema.values import parse_position
from clickwise.state.storage import read_folder, split_arrays, write_folder
from clickwise.state.stores import State
from clickwise.system.files import REPORT_FILES, staged
from clickwise.system.progress import logger
from clickwise.system.scratch import scratch_errors, scratch_folder
from clickwise.system.settings import convert_settings
from clickwise.training.backend import Backend

if TYPE_CHECKING:
    from clickwise.api.evaluate import Assessment
    from clickwise.evaluation.document import Report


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
    report_files: Mapping[str, bytes] = field(default_factory=dict)  # The same, as `load` found it.
    deletions: np.ndarray = field(default_factory=NO_DELETIONS.copy)  # Those that it has carried out.
    id: str = ""  # Worked out from the rest when it is made, and then stored.

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", self.id or self._digest())

    def __repr__(self) -> str:
        return f"<Clickwise model {self.name} {self.id}>"

    @property
    def name(self) -> str:
        return self.config.model

    def _digest(self) -> str:
        text, arrays = split_arrays([self.stage.pack(), self.state["scorer"]["beliefs"], self._clock])
        digest = xxhash.xxh3_64(text.encode())
        for array in (*arrays.values(), self.deletions["user"], self.deletions["number"]):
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
        with backend_at(ray) as backend, self.open(log, frozen=frozen, columns=columns, memory=memory) as opened:
            pclick = np.empty(opened.rows)

            def fill() -> None:
                for part in self.score(opened, frozen, position, backend):
                    pclick[part.frame[ROW].to_numpy()] = part.prediction.pclick

            backend.run(fill)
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
        if CLICKS.output in keep:
            raise UserError("A column named pclick cannot be kept: that is the name of the output.")
        refuse_overwriting(output, log, config=self.config.log)
        kept = [pl.col(KEPT_PREFIX + name) for name in dict.fromkeys(keep)]
        with (
            backend_at(ray) as backend,
            self.open(log, frozen=frozen, columns=columns, memory=memory, keep=keep) as opened,
            scratch_folder() as scratch,
        ):

            def collect() -> Results:
                results = Results(memory_bytes(memory) // 2, lambda: scratch)
                for part in self.score(opened, frozen, position, backend):
                    with scratch_errors():
                        results.add(part.frame.select(ROW, *kept, **part.prediction._asdict()))
                return results

            table = backend.run(collect).in_input_order().rename({KEPT_PREFIX + name: name for name in keep})
            write_table(table, Path(output))
            return opened.rows

    def evaluate(self, log: Any, **options: Any) -> "Report":
        """Measure the model on the rows after its cut-off. The options are those of `assess`."""
        return self.assess(log, **options).report

    def assess(
        self,
        log: Any,
        *,
        frozen: bool = False,
        baseline_column: str | None = None,
        against: "Model | None" = None,
        columns: Mapping[str, str] | None = None,
        memory: str | int = DEFAULT_MEMORY,
    ) -> "Assessment":
        """Only rows that neither model has seen are measured. `baseline_column` holds a production score."""
        from clickwise.api.evaluate import Unseen, assess, sample_unseen  # Prediction does without reports.

        def measure(model: Model, baseline: str | None = None) -> Unseen:
            opened = model.open(log, frozen=frozen, columns=columns, memory=memory, need=["click"], baseline=baseline)
            with opened:
                unseen = Seen(model.start(), opened, model.sources).frames(opened, seen=False)
                discounts = find_discounts(model.layout, unseen, model.state["features"]["timeline"])
                sample = sample_unseen(model.score(opened, frozen), model.layout, discounts, memory_bytes(memory) // 2)
                if not sample.offered:
                    raise UserError(
                        f"Every row of {opened.name} comes before the cut-off of {model.id}. Give a later log."
                    )
                return Unseen(model.name, model.layout, sample, discounts, opened.name, opened.rows)

        return assess(measure(self, baseline_column), measure(against) if against else None, baseline_column, frozen)

    def catch_up(self, stream: Stream, log: Any) -> int:
        """Fold the rows of a log that `stream` has not seen, and give their number."""
        with self.open_to_learn(log) as opened:
            seen, deletions = Seen(stream, opened, self.sources), self.new_deletions(opened)
            if seen.timed and seen.cut_off.time != self.cut_off:  # A stream that has gone on has met the earlier ones.
                deletions = deletions[deletions["time"] >= seen.cut_off.time]
            forget(stream, deletions)
            return sum(len(part.frame) for part in score_log(stream, opened, seen, frozen=False) if not part.in_sample)

    def new_deletions(self, log: Log) -> np.ndarray:
        """Those that it has yet to carry out. Doing one again would erase the history that the id has had since."""
        return not_among(log.deletions, self.deletions)

    def save(self, path: Location) -> None:
        settings = {"config": msgspec.to_builtins(self.config), "recipe": self.recipe, "sources": self.sources}
        settings["id"] = self.id
        parts = {"settings": settings, "layout": msgspec.to_builtins(self.layout), "weights": self.stage.pack()}
        parts |= {"state": self.state, "matching": self.matching, "sample": self.kept}
        write_folder(Path(path), "model", parts | ({"deletions": self.deletions} if len(self.deletions) else {}))
        for name in REPORT_FILES:  # They are of the model that was there before.
            Path(path, name).unlink(missing_ok=True)
        if self.report:
            self.report.write(Path(path))
        for name, content in self.report_files.items():
            with staged(Path(path, name)) as draft:
                draft.write_bytes(content)

    def open_to_learn(self, log: Any, **options: Any) -> Log:
        """As `open`, for a log that moves the cut-off: without stray times, and without the rows of deleted users."""
        opened = self.open(log, need=("click",), every_row=False, **options)
        if self.cut_off is not None and is_in_future(self.cut_off):
            latest = opened.scan().select(pl.col("time").max()).collect().item()
            if not is_in_future(latest):
                opened.__exit__()
                raise UserError(
                    f"The model's cut-off, {iso_time(self.cut_off)}, is in the future, so it cannot tell which rows "
                    f"of {opened.name} are new. Its training log had a wrong time or `time_zone`. Train it anew."
                )
        return opened

    def open(
        self,
        log: Any,
        *,
        frozen: bool = False,
        columns: Mapping[str, str] | None = None,
        memory: str | int = DEFAULT_MEMORY,
        need: Sequence[str] = (),
        every_row: bool = True,
        **options: Any,
    ) -> Log:
        """Read a log as the training log was read. It must have every column that the features come from."""
        settings = msgspec.to_builtins(self.config.log)
        settings["columns"] = settings.get("columns", {}) | dict(columns or {})
        config = convert_settings(settings, type(self.config.log), "The settings")
        options |= {"every_row": every_row, "cut_off": self.cut_off, "deleted": self.deletions}
        need = (*need, *self.layout.fields, *(field for field, each in self.layout.vectors.items() if not each.of_ad))
        options["vector_sizes"] = self.layout.vector_sizes
        opened = open_log(log, config, need=need, memory=memory_bytes(memory) // 2, **options)
        if self.layout.timed and "click" in opened.columns and "time" not in opened.columns and not frozen:
            opened.__exit__()
            raise UserError(
                f"{opened.name} has no time column, which the model needs to learn from its clicks. "
                "Name it with --column time=NAME, or score it from the stored state with --frozen."
            )
        return opened

    def score(
        self, log: Log, frozen: bool, position: str | int | None = None, backend: Backend | None = None
    ) -> Iterator[Part]:
        stream, frozen, in_sample = self.start(), frozen or "click" not in log.columns, 0
        code = None if position is None else parse_position(position)
        seen = Seen(stream, log, self.sources)
        forget(stream, self.new_deletions(log))
        if backend:
            backend.spread(stream.fold, stream.scorer)
        for part in score_log(stream, log, seen, frozen, code):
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


def forget(stream: Stream, deletions: np.ndarray) -> None:
    if len(deletions):
        stream.forget(np.unique(deletions["user"]))


def load(path: Location) -> Model:
    """Read a model folder. A damaged one is refused."""
    parts = migrate_model(read_folder(Path(path), "model"))
    settings, layout = parts["settings"], Layout.unpack(parts["layout"])
    config, stage = msgspec.convert(settings["config"], Config), unpack(parts["weights"])
    state, matching, kept = parts["state"], parts["matching"], parts["sample"]
    model = Model(
        config, layout, settings["recipe"], stage, state, settings["sources"], matching, kept, id=settings["id"]
    )
    files = {name: file.read_bytes() for name in REPORT_FILES if os.access(file := Path(path, name), os.R_OK)}
    return replace(model, report_files=files, deletions=parts.get("deletions", NO_DELETIONS))
