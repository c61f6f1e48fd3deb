"""Where a log's scores go: into an array or a file in input order, or into a file for each shard."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from clickwise.api.scoring import Scoring
from clickwise.errors import UserError
from clickwise.io.store import Store
from clickwise.io.writer import write_table
from clickwise.schema.roles import KEPT_PREFIX, ROW
from clickwise.system.files import staged
from clickwise.system.scratch import Scratch, scratch_errors
from clickwise.training.backend import Shard, Shards

ROW_NUMBER = "row"


class Results(Store):
    """Rows that come in time order, with their ROW, and leave in input order."""

    def in_input_order(self) -> pl.LazyFrame:
        if not self.on_disk:
            return self.scan().sort(ROW)
        schema, rows = self.scan().collect_schema(), max(self.rows * self._memory // (8 * self._bytes), 1)
        frames = self.sorted(self._drain(), [ROW], rows)
        return register_io_source(lambda *_: frames, schema=schema)


def as_array(shards: Shards, scoring: Scoring, output: str) -> np.ndarray:
    scores = np.empty(shards.rows)
    _run(shards, scoring, _tell, lambda frame: scores.put(frame[ROW].to_numpy(), frame[output].to_numpy()))
    return scores


def write_file(shards: Shards, scoring: Scoring, output: Path, keep: Sequence[str], memory: int) -> None:
    with Scratch() as scratch:
        with scratch_errors():
            _run(shards, scoring, _tell, (results := Results(memory, scratch)).add)
        write_table(results.in_input_order().drop(ROW).rename(_own_names(keep)), output)


def write_parts(shards: Shards, scoring: Scoring, output: Path, keep: Sequence[str], memory: int) -> None:
    with staged(output) as draft:
        draft.mkdir()
        _run(shards, scoring, partial(_write_part, draft.resolve(), keep, memory))


def _run(shards: Shards, scoring: Scoring, job: Callable[[Scoring, Shard], None], hear: Callable = id) -> None:
    shards.run([partial(job, scoring.of_shard(rank, shards.count)) for rank in range(shards.count)], hear)


def _scores(scoring: Scoring, shard: Shard) -> Iterator[pl.DataFrame]:
    for part in scoring.parts(shard.log, shard.communicator):
        if len(part.frame):
            outputs = {name: getattr(part.prediction, name) for name in scoring.outputs}
            yield part.frame.select(ROW, pl.selectors.starts_with(KEPT_PREFIX), **outputs)


def _tell(scoring: Scoring, shard: Shard) -> None:
    for frame in _scores(scoring, shard):
        shard.tell(frame)


def _write_part(folder: Path, keep: Sequence[str], memory: int, scoring: Scoring, shard: Shard) -> None:
    if not folder.is_dir():
        raise UserError(f"A worker cannot see {folder.parent}. Write the parts to a folder that all nodes share.")
    with Scratch() as scratch, scratch_errors():
        results = Results(memory, scratch)
        for frame in _scores(scoring, shard):
            results.add(frame)
        table = results.in_input_order().rename(_own_names(keep) | {ROW: ROW_NUMBER})
        write_table(table, folder / f"part-{shard.communicator.rank}.parquet")


def _own_names(keep: Sequence[str]) -> dict[str, str]:
    return {KEPT_PREFIX + name: name for name in keep}
