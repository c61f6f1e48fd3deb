"""Reading a log with Ray Data. Each task checks one block of it, and deals its rows to the workers by user."""

import logging
import os
import pickle
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import ray
import ray.data

from clickwise.errors import UserError
from clickwise.io import deletions
from clickwise.io.files import File
from clickwise.io.inputs import Input, find_inputs
from clickwise.io.plan import ReadingPlan
from clickwise.io.reader import numbered, with_facts
from clickwise.io.sharding import by_shard
from clickwise.io.store import Store
from clickwise.system.progress import logger
from clickwise.system.scratch import Scratch

BLOCK_ROWS = 500_000


class Block(NamedTuple):
    """Some rows of a Parquet or Arrow file, or all of any other input."""

    number: int
    input: int
    file: File | None
    rows: range | None


class Dealt(NamedTuple):
    """What came of a block."""

    batches: list[dict[int, int]]  # For each, the rows that went to each worker that got any.
    bad_rows: list[pl.DataFrame]
    deletions: np.ndarray

    @property
    def rows(self) -> int:
        return sum(sum(batch.values()) for batch in self.batches)


def blocks_of(inputs: list[Input]) -> list[Block]:
    blocks: list[Block] = []
    for index, found in enumerate(inputs):
        parts: list[range | None] = [None]
        if found.scan is not None and (rows := found.scan.select(pl.len()).collect().item()) > BLOCK_ROWS:
            parts = [range(*ends) for ends in pairwise([*range(0, rows, BLOCK_ROWS), rows])]
        blocks += (Block(number, index, found.file, rows) for number, rows in enumerate(parts, len(blocks)))
    return blocks


def fingerprints(locations: Sequence[str | None]) -> list[Any]:
    """Alike on two nodes if they see the same files. A URL is the same everywhere."""

    def of(location: str | None) -> Any:
        if location is None or "://" in location:
            return location
        return os.path.isfile(location) and (os.path.getsize(location), int(os.path.getmtime(location)))

    return list(map(of, locations))


def deal_all(
    plan: ReadingPlan, inputs: list[Input], blocks: list[Block], is_shared: list[bool], workers: list[Any], memory: int
) -> list[Dealt]:
    """The driver reads the inputs that are not shared with every node."""
    theirs = [block for block in blocks if is_shared[block.input]]
    if len(theirs) < len(blocks):
        name = inputs[is_shared.index(False)].name
        logger.info("Not every node can read %s, so this process reads it for them.", name)
    dealt = {
        block: _deal(plan, inputs[block.input], block, workers, memory)
        for block in blocks
        if not is_shared[block.input]
    }
    if theirs:
        ray.data.DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        items = ray.data.from_items(
            [{"block": pickle.dumps(block)} for block in theirs], override_num_blocks=len(theirs)
        )
        rows = items.map(partial(_read, [ray.put(pickle.dumps(plan))], workers, memory)).take_all()
        dealt |= (pickle.loads(row["dealt"]) for row in rows)
    for outcome in (dealt[block] for block in blocks):
        if isinstance(outcome, Exception):
            raise outcome
    return [dealt[block] for block in blocks]


def _read(plans: list[Any], workers: list[Any], memory: int, row: dict[str, bytes]) -> dict[str, bytes]:
    """An error is a result, so that the driver can raise the log's first as it is."""
    block, plan = pickle.loads(row["block"]), pickle.loads(ray.get(plans[0]))
    outcome: Dealt | Exception
    try:
        [found] = find_inputs(block.file, plan.config)
        outcome = _deal(plan, found, block, workers, memory)
    except UserError as error:
        outcome = error
    except ray.exceptions.RayActorError:
        outcome = ray.exceptions.WorkerCrashedError()
    return {"dealt": pickle.dumps((block, outcome))}


def _deal(plan: ReadingPlan, found: Input, block: Block, workers: list[Any], memory: int) -> Dealt:
    # Only a table that tells the user is joined here. The others would add to what is sent.
    who = pl.selectors.by_name("user", "session", require_all=False)
    tables = [(key, facts) for key, facts in plan.tables if facts.drop(key).select(who).width]
    batches, sending = list[dict[int, int]](), list[Any]()
    with Scratch() as scratch:
        bad_rows = Store(memory // 8, scratch)
        for frame in numbered(plan.converted(block.input, found, memory, bad_rows, block.rows), 0):
            parts = dict(by_shard(frame, len(workers), with_facts(frame, tables, plan.config)))
            ray.get(sending)
            sending = [
                workers[rank].receive.remote(block.number, len(batches), _packed(rows)) for rank, rows in parts.items()
            ]
            batches.append({rank: len(rows) for rank, rows in parts.items()})
        ray.get(sending)
        carried = deletions.read_deletions(found.part(block.rows) if block.rows else found, memory)
        return Dealt(batches, list(bad_rows.frames()), carried)


def _packed(rows: pl.DataFrame) -> bytes:
    return rows.write_ipc(None, compression="lz4", compat_level=pl.CompatLevel.oldest()).getvalue()
