"""A trained model: what `train` gives and `load` reads."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import polars as pl
import xxhash

from clickwise.api import predictions
from clickwise.api.backend import backend_at
from clickwise.api.migrations import migrate_model
from clickwise.api.scoring import Part, Scoring, Seen, forget, refuse_clicks_without_time, score_log
from clickwise.config import DEFAULT_MEMORY, Config, memory_bytes
from clickwise.errors import UserError
from clickwise.events.discounts import find_discounts
from clickwise.events.timeline import saved_clock
from clickwise.features.layout import Layout
from clickwise.io.deletions import NO_DELETIONS, not_among
from clickwise.io.outputs import Location, refuse_overwriting
from clickwise.io.reader import Log, Source, open_log
from clickwise.kernels.threads import capped
from clickwise.models.conversions.learner import CONVERSIONS, usual_sale
from clickwise.models.prediction import Prediction
from clickwise.models.stage import Stage, unpack
from clickwise.models.stream import Stream
from clickwise.schema.config import LogConfig
from clickwise.schema.targets import CLICKS
from clickwise.schema.times import is_in_future, iso_time
from clickwise.state.storage import read_folder, split_arrays, write_folder
from clickwise.state.stores import State
from clickwise.state.user_tables import with_users, without_users
from clickwise.system.files import REPORT_FILES, staged
from clickwise.system.settings import convert_settings
from clickwise.training.backend import Shards

if TYPE_CHECKING:
    from clickwise.api.evaluate import Assessment
    from clickwise.evaluation.document import Report

USERS = "users-"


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
    report: Report | None = None  # Of its training, in the process that trained it.
    report_files: Mapping[str, bytes] = field(default_factory=dict)  # The same, as `load` found it.
    deletions: np.ndarray = field(default_factory=NO_DELETIONS.copy)  # Those that it has carried out.
    id: str = ""  # Worked out from the rest when it is made, and then stored.
    folder: str = ""  # That it was loaded from.
    single_use: bool = False  # Scoring a log takes its state, which saves as much memory, and leaves it of no use.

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
        sales = self.state.get(CONVERSIONS)
        learned = [sales["table"]["values"]["share"], np.sort(sales["sales"]["entries"]["key"])] if sales else []
        for array in (*arrays.values(), self.deletions["user"], self.deletions["number"], *learned):
            digest.update(array.ravel().data)
        return digest.hexdigest()[:12]

    @property
    def outputs(self) -> tuple[str, ...]:
        """What it predicts."""
        if (sales := self.state.get(CONVERSIONS)) is None:
            return (CLICKS.output,)
        return tuple(
            compress(Prediction._fields, (not sales["status"]["values"]["clicks_only"][0], *usual_sale(sales)))
        )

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
        output: str = CLICKS.output,
        position: str | int | None = None,
        frozen: bool = False,
        columns: Mapping[str, str] | None = None,
        memory: str | int = DEFAULT_MEMORY,
        ray: str | None = None,
        threads: int | None = None,
    ) -> np.ndarray:
        """Each row's click probability, in input order: at its own position, or else as if first at `position`.

        Unless `frozen`, a log with clicks is learned from as it is scored, as production would have. `ray` is the
        address of a Ray cluster to share the work out on. At most so many `threads` work at once. `output` may name
        another of its `outputs`: "pconversion" or "conversion_value".
        """
        if output not in self.outputs:
            raise UserError(
                f"This model predicts {' and '.join(self.outputs)}, and not {output}. Choose with `output`."
            )

        def work(shards: Shards) -> np.ndarray:
            return predictions.as_array(shards, self._scoring(shards.sources, frozen, position), output)

        return self._on_shards(work, log, ray, threads, columns=columns, memory=memory)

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
        threads: int | None = None,
        parts: bool = False,
    ) -> int:
        """Write the columns to `keep` and its `outputs` as Parquet or CSV, and give the number of rows.

        With `parts`, the output is a new folder, where each shard writes a Parquet file with its rows' numbers.
        """
        for name in {*self.outputs, *[predictions.ROW_NUMBER] * parts}.intersection(keep):
            raise UserError(f"A column named {name} cannot be kept: that is the name of an output.")
        if parts and os.path.lexists(output):
            raise UserError(f"{output} exists. Parts go to a new folder, so that none of an earlier run is among them.")
        refuse_overwriting(output, log, config=self.config.log)

        def write(shards: Shards) -> int:
            writer = predictions.write_parts if parts else predictions.write_file
            writer(
                shards, self._scoring(shards.sources, frozen, position), Path(output), keep, memory_bytes(memory) // 2
            )
            return shards.rows

        return self._on_shards(write, log, ray, threads, columns=columns, memory=memory, keep=keep)

    def evaluate(self, log: Any, **options: Any) -> Report:
        """Measure the model on the rows after its cut-off. The options are those of `assess`."""
        return self.assess(log, **options).report

    def assess(
        self,
        log: Any,
        *,
        frozen: bool = False,
        baseline_column: str | None = None,
        against: Model | None = None,
        columns: Mapping[str, str] | None = None,
        memory: str | int = DEFAULT_MEMORY,
    ) -> Assessment:
        """Only rows that neither model has seen are measured. `baseline_column` holds a production score."""
        from clickwise.api.evaluate import Unseen, assess, sample_unseen  # Prediction does without reports.

        def measure(model: Model, baseline: str | None = None) -> Unseen:
            opened = model.open(
                log, frozen=frozen, columns=columns, memory=memory, need=["click"], baseline=baseline, with_sales=True
            )
            with opened:
                unseen = model.seen(model.start(), opened).frames(opened, seen=False)
                discounts = find_discounts(model.layout, unseen, model.state["features"]["timeline"])
                sample = sample_unseen(model.score(opened, frozen), model.layout, discounts, memory_bytes(memory) // 2)
                if not sample.offered:
                    raise UserError(
                        f"Every row of {opened.name} comes before the cut-off of {model.id}. Give a later log."
                    )
                names = model.name, f"{model.folder or model.id} ({model.name})"
                sales = model.state.get(CONVERSIONS)
                return Unseen(*names, model.layout, sample, discounts, opened.name, opened.rows, sales)

        return assess(measure(self, baseline_column), measure(against) if against else None, baseline_column, frozen)

    def catch_up(self, stream: Stream, log: Any) -> int:
        """Fold the rows of a log that `stream` has not seen, and give their number."""
        with self.open_to_learn(log) as opened:
            seen, deletions = self.seen(stream, opened), self.new_deletions(opened)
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
        state, users = without_users(self.state)
        parts |= {"state": state, "matching": self.matching, "sample": self.kept}
        parts |= {f"{USERS}{index}": tables for index, tables in enumerate(users)}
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

    def open(self, log: Any, *, frozen: bool = False, **options: Any) -> Log:
        """Read a log as the training log was read. It must have every column that the features come from."""
        config, options = self._reading(**options)
        with ExitStack() as stack:
            opened = stack.enter_context(open_log(log, config, **options))
            refuse_clicks_without_time(opened, self.layout, frozen)
            stack.pop_all()
        return opened

    def score(self, log: Log, frozen: bool, position: str | int | None = None) -> Iterator[Part]:
        return self._scoring(log.sources(), frozen, position).parts(log)

    def seen(self, stream: Stream, log: Log) -> Seen:
        return Seen(stream, log, self._known_rows(log.sources()))

    def _known_rows(self, sources: list[Source]) -> list[range]:
        known = (source for source in sources if self.sources and source.digest in self.sources)
        return [range(source.first_row, source.first_row + source.rows) for source in known]

    def _scoring(self, sources: list[Source], frozen: bool, position: str | int | None) -> Scoring:
        known = self._known_rows(sources)
        return Scoring(
            self.layout,
            self.stage.pack(),
            self.state,
            known,
            self.deletions,
            frozen,
            position,
            self.outputs,
            self.single_use,
        )

    def _on_shards[T](
        self, work: Callable[[Shards], T], log: Any, ray: str | None, threads: int | None, **options: Any
    ) -> T:
        """One machine scores in one shard, so that its scores are a server's to the last bit."""
        config, options = self._reading(**options)
        with capped(threads), backend_at(ray) as backend:

            def attempt() -> T:
                with backend.open(log, config, None if ray else 1, **options) as shards:
                    return work(shards)

            return backend.retrying(attempt)

    def _reading(
        self,
        columns: Mapping[str, str] | None = None,
        memory: str | int = DEFAULT_MEMORY,
        need: Sequence[str] = (),
        every_row: bool = True,
        with_sales: bool = False,
        **options: Any,
    ) -> tuple[LogConfig, dict[str, Any]]:
        """The settings and the options for `open_log`."""
        settings = msgspec.to_builtins(self.config.log)
        settings["columns"] = settings.get("columns", {}) | dict(columns or {})
        need = (*need, *self.layout.fields, *(field for field, each in self.layout.vectors.items() if not each.of_ad))
        options |= {"every_row": every_row, "cut_off": self.cut_off, "deleted": self.deletions, "need": need}
        options |= {"vector_sizes": self.layout.vector_sizes, "memory": memory_bytes(memory) // 2}
        config = convert_settings(settings, LogConfig, "The settings")
        return config if with_sales or CONVERSIONS in self.state else config.without_conversions(), options


def load(path: Location) -> Model:
    """Read a model folder. A damaged one is refused."""
    parts = migrate_model(read_folder(Path(path), "model"))
    settings, layout = parts["settings"], Layout.unpack(parts["layout"])
    config, stage = msgspec.convert(settings["config"], Config), unpack(parts["weights"])
    state, matching, kept = parts["state"], parts["matching"], parts["sample"]
    if users := [tables for name, tables in parts.items() if name.startswith(USERS)]:
        state = with_users(state, users)
    model = Model(
        config, layout, settings["recipe"], stage, state, settings["sources"], matching, kept, id=settings["id"]
    )
    files = {name: file.read_bytes() for name in REPORT_FILES if os.access(file := Path(path, name), os.R_OK)}
    return replace(model, report_files=files, folder=str(path), deletions=parts.get("deletions", NO_DELETIONS))
