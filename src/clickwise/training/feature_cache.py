"""A log's features, folded once and kept for every later pass: in memory while they fit, and else on disk."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np
import polars as pl
import xxhash

from clickwise.errors import UserError
from clickwise.evaluation.columns import EvaluationColumns
from clickwise.events.discounts import DiscountFinder, Discounts
from clickwise.events.position_prior import position_priors
from clickwise.events.records import LEARN, Batch, Context, Folded, Step
from clickwise.events.replay import CHUNK_ROWS
from clickwise.events.rounds import Frames
from clickwise.features.layout import Layout
from clickwise.features.pipeline import Fold, replay_shard
from clickwise.io.reader import Log
from clickwise.kernels import record
from clickwise.kernels.threads import ahead
from clickwise.state.communicator import ALONE, Communicator
from clickwise.state.storage import read_folder, write_parts
from clickwise.state.stores import State, conform
from clickwise.system.progress import progress
from clickwise.system.scratch import scratch_errors

KIND = "feature cache"
SUMMARY = "rows", "priors", "discounts", "all_discounts", "_digests"
type Replayed = tuple[pl.DataFrame, Folded]


class Chunk(NamedTuple):
    first: int  # How many rows come before it.
    folded: Folded  # With the LEARN steps alone.
    facts: pl.DataFrame  # What reports need to know of the rows.


def row_bytes(layout: Layout) -> int:
    """About what a row costs, as a part of a chunk or as an example with its scores."""
    return 2 * layout.width + 150


class FeatureCache:
    """It uses the fold up. `folder` is where it is on disk, or None. `all_discounts` are those of all shards."""

    folder: Path | None = None

    def __init__(
        self,
        fold: Fold,
        log: Log,
        memory: int,
        scratch: Path,
        communicator: Communicator = ALONE,
        only: Callable[[], Iterable[pl.DataFrame]] | None = None,
        follow: Callable[[Folded], object] = id,
    ) -> None:
        """`only` gives the rows that are to be folded, if not all are. `follow` sees each piece whole."""
        self.layout, self.rows, self.communicator = fold.layout, 0, communicator
        self._chunks: list[Chunk] = []
        self._digests: list[str] = []
        evaluation_columns, finder = EvaluationColumns(fold.layout), DiscountFinder(fold.timeline)
        whole, outline = (only or partial(read, CHUNK_ROWS) for read in (log.chunks, log.outline))
        with progress("Computing features", log.rows) as advance, scratch_errors():
            if log.rows * row_bytes(fold.layout) > memory:
                self.folder = Path(tempfile.mkdtemp(dir=scratch))
            fold.expect(log.rows)
            pieces = replay_shard(fold, Frames(whole, outline, log.blank()), communicator, finder.follow)
            for frame, folded in _in_chunks(pieces, follow):
                self._add(Chunk(self.rows, folded, evaluation_columns.facts(frame, folded.batch)))
                self.rows += len(frame)
                advance(len(frame))
        self.priors = position_priors(fold.timeline.slots.values)
        if communicator.rank:
            fold.drop_shared()
        self._state: State | None = fold.retire() if self.folder else fold.state()
        fold.binders.clear()
        fold.stores.clear()
        self.discounts = finder.finish()
        self.all_discounts = Discounts.joined(communicator.gather(self.discounts))
        if self.folder:  # The state is as large as the tables were, and is not needed until the model is put together.
            summary = [msgspec.to_builtins(self.layout), *(getattr(self, name) for name in SUMMARY)]
            states = {str(at): each for at, each in enumerate(self._state.items())}  # Parts are written side by side.
            write_parts(self.folder / KIND, KIND, {"summary": summary} | states)
            self._state = None

    @classmethod
    def reopen(cls, folder: Path, communicator: Communicator) -> Self:
        """A feature cache that another run left on disk. A damaged one is refused."""
        cache = cls.__new__(cls)
        cache.folder, cache._state, cache.communicator = folder, None, communicator
        layout, *summary = read_folder(folder / KIND, KIND)["summary"]
        vars(cache).update(zip(SUMMARY, summary, strict=True), layout=Layout.unpack(layout))
        cache.discounts, cache.all_discounts = Discounts._make(cache.discounts), Discounts._make(cache.all_discounts)
        for _ in cache:
            pass
        return cache

    @property
    def state(self) -> State:
        """Of the fold, at the end of the log. Only the first shard's has the features' shared state."""
        if self._state is None:
            assert self.folder
            parts = read_folder(self.folder / KIND, KIND)
            self._state = dict(part for name, part in parts.items() if name != "summary")
        return self._state

    @property
    def credited(self) -> int:
        """The number of rows that were not refused."""
        return self.rows - len(self.discounts.refused)

    def __iter__(self) -> Iterator[Chunk]:
        for chunk in ahead(map(self._read, range(len(self._digests)))) if self.folder else self._chunks:
            credits = pl.Series("credit", self.discounts.credits_from(chunk.first, len(chunk.facts)))
            yield chunk._replace(facts=chunk.facts.hstack([credits]))

    def discard(self) -> None:
        self._chunks, self._state = [], None
        if self.folder:
            shutil.rmtree(self.folder)

    def _add(self, chunk: Chunk) -> None:
        if self.folder is None:
            self._chunks.append(chunk)
            return
        facts = np.frombuffer(chunk.facts.write_ipc(None).getbuffer(), np.uint8)
        arrays = [np.array([chunk.first, chunk.folded.base]), *chunk.folded.batch, chunk.folded.steps, facts]
        with (self.folder / str(len(self._digests))).open("wb") as file:
            for array in arrays:
                np.save(file, array)
        self._digests.append(_digest(arrays))

    def _read(self, index: int) -> Chunk:
        assert self.folder
        arrays = []
        with scratch_errors(), (self.folder / str(index)).open("rb") as file, suppress(ValueError, EOFError):
            arrays = [np.load(file) for _ in range(len(Batch._fields) + 3)]
        if _digest(arrays) != self._digests[index]:
            raise UserError(f"The scratch file {self.folder / str(index)} has been damaged. Run the command again.")
        (first, base), x, context, keys, tokens, steps, facts = arrays
        folded = Folded(Batch(x, conform(context, Context), keys, tokens), conform(steps, Step), int(base))
        return Chunk(int(first), folded, pl.read_ipc(facts.tobytes()))


def _in_chunks(pieces: Iterable[Replayed], follow: Callable[[Folded], object]) -> Iterator[Replayed]:
    """With the LEARN steps alone. Shards' rounds make many small pieces, and each would cost every later pass."""
    waiting, rows = list[Replayed](), 0
    for frame, folded in pieces:
        follow(folded)
        waiting.append((frame, folded._replace(steps=folded.steps.compress(folded.steps["kind"] == LEARN), rows=None)))
        if (rows := rows + len(frame)) >= CHUNK_ROWS:
            yield _joined(waiting)
            waiting, rows = [], 0
    if waiting:
        yield _joined(waiting)


def _joined(pieces: list[Replayed]) -> Replayed:
    if len(pieces) == 1:
        return pieces[0]
    (first_frame, first), scored = pieces[0], 0
    for frame, folded in pieces:
        folded.steps["row"] += folded.base - first.base
        folded.steps["scored"] += scored
        scored += len(frame)
    arrays = zip(*((*folded.batch, folded.steps) for _, folded in pieces), strict=True)
    *batch, steps = (record.concatenate(parts) for parts in arrays)
    frames = [frame for frame, _ in pieces if len(frame)] or [first_frame]  # A blank one may have other types.
    return pl.concat(frames, rechunk=True), Folded(Batch(*batch), steps, first.base)


def _digest(arrays: list[np.ndarray]) -> str:
    digest = xxhash.xxh3_64()
    for array in arrays:
        digest.update(array.ravel().view(np.uint8).data)
    return digest.hexdigest()
