"""A Ray cluster as a backend. Unless the number of shards is stated, each node with a CPU has one."""

import logging
import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import ray
from ray import cloudpickle
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from clickwise.distributed.reading import Block, Dealt, blocks_of, deal_all, fingerprints
from clickwise.distributed.worker import Worker
from clickwise.errors import UserError
from clickwise.io import deletions
from clickwise.io.inputs import Input, find_inputs
from clickwise.io.plan import ReadingPlan
from clickwise.io.reader import Source, reading_errors, refuse_empty
from clickwise.io.sharding import MIN_SHARD_ROWS
from clickwise.io.store import Store
from clickwise.schema.config import LogConfig
from clickwise.system.progress import logger
from clickwise.system.scratch import Scratch, scratch_errors
from clickwise.training.backend import Backend, Shard, Shards
from clickwise.training.resume import code_digest

ATTEMPTS = 4
START_SECONDS, LEAVE_SECONDS = 60, 5
# Results wait on the driver's disk from this size on, and not in its memory.
MAPPED_BYTES = 1 << 20


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].rstrip(".")


def working_nodes() -> list[dict[str, Any]]:
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
    if not nodes:
        raise UserError("No node of the Ray cluster has a CPU to work on. Check `ray status`.")
    return nodes


def on_node(node: dict[str, Any]) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)


class Workers(Shards):
    def __init__(self, count: int, machines: int) -> None:
        nodes, self.count, self.machines = working_nodes(), count, min(machines, count)
        # They claim no CPU, so that readers can run beside them, and so that a lost node's shard fits on another.
        actor = partial(ray.remote(Worker).options, num_cpus=0, max_concurrency=count + 4)
        self.actors: list[Any] = [
            actor(scheduling_strategy=on_node(nodes[rank % len(nodes)])).remote(rank, count) for rank in range(count)
        ]
        self._joined = [actor.join.remote(self.actors[0]) for actor in self.actors]

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        ray.wait([actor.leave.remote() for actor in self.actors], num_returns=self.count, timeout=LEAVE_SECONDS)
        for actor in self.actors:
            ray.kill(actor)

    def open(self, plan: ReadingPlan, blocks: list[Block], dealt: list[Dealt], **options: Any) -> None:
        """Have each put together the rows that it was dealt."""
        starts = np.cumsum([0, *(each.rows for each in dealt)]).tolist()
        sources, sent = [replace(source, _find_digest=str) for source in self.sources], ray.put(pickle.dumps(plan))

        def batches_of(rank: int) -> Iterator[tuple[int, int, int, int]]:
            for block, each, start in zip(blocks, dealt, starts, strict=False):
                yield from (
                    (block.input, block.number, at, start) for at, got in enumerate(each.batches) if rank in got
                )

        ray.get(self._joined)
        opening = enumerate(self.actors)
        self._follow(
            [actor.open.remote(sent, list(batches_of(rank)), sources, **options) for rank, actor in opening], id
        )
        self.rows = sum(self.run([lambda shard: shard.log.rows] * self.count))

    def run[T](self, jobs: Sequence[Callable[[Shard], T]], hear: Callable[[Any], Any] = id) -> list[T]:
        results = [actor.run.remote(cloudpickle.dumps(job)) for actor, job in zip(self.actors, jobs, strict=True)]
        self._follow(results, hear)
        return [_own_copy(ray.get(result)) for result in results]

    def _follow(self, results: list[Any], hear: Callable[[Any], Any]) -> None:
        """Pass on the workers' messages until all have ended, or one has failed."""
        asked = {actor.messages.remote(): (actor, result) for actor, result in zip(self.actors, results, strict=True)}
        while asked:
            [ready], _ = ray.wait(list(asked))
            (actor, result), messages = asked.pop(ready), ray.get(ready)
            for message in messages:
                if isinstance(message, logging.LogRecord):
                    logger.log(message.levelno, "%s", message.msg)
                elif message is not None:
                    hear(message)
            if messages[-1] is None:
                ray.get(result)
            else:
                asked[actor.messages.remote()] = actor, result


def _own_copy[T](value: T) -> T:
    """Ray's arrays are read-only, and go when the connection does."""

    def kept(buffer: pickle.PickleBuffer) -> Any:
        if buffer.raw().nbytes < MAPPED_BYTES:
            return bytearray(buffer.raw())
        with scratch_errors(), tempfile.TemporaryFile() as file:
            file.write(buffer.raw())
            file.flush()
            return np.memmap(file, mode="c")

    buffers: list[pickle.PickleBuffer] = []
    return pickle.loads(cloudpickle.dumps(value, 5, buffers.append), buffers=list(map(kept, buffers)))


class Cluster(Backend):
    def __init__(self) -> None:
        # A node that is lost leaves the shards and their memory as they were, and so the model.
        self._machines = len(self.retrying(self._checked_nodes))
        logger.info("Working on %d nodes of a Ray cluster.", self._machines)

    def retrying[T](self, work: Callable[[], T]) -> T:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                return work()
            except GetTimeoutError as error:
                raise UserError(
                    f"A node of the Ray cluster had no CPU free in {START_SECONDS} seconds. Check `ray status`."
                ) from error
            except RayError as error:
                failure = error.cause if isinstance(error, RayTaskError) else error
                if isinstance(failure, UserError):
                    raise failure from None
                if not isinstance(failure, RayError):  # Our own code failed, and would again.
                    raise
                if attempt < ATTEMPTS:
                    logger.warning("A worker was lost. Starting over on the nodes that are left.")
        raise UserError(f"The Ray cluster's workers failed {ATTEMPTS} times: {last_line(str(failure))}.") from failure

    @contextmanager
    def open(self, source: Any, config: LogConfig, shards: int | None, **options: Any) -> Iterator[Shards]:
        own = {name: options.pop(name) for name in ("every_row", "cut_off", "deleted") if name in options}
        memory, count = options.pop("memory"), shards or self._machines
        with ExitStack() as stack:
            with reading_errors(config):
                inputs, scratch = find_inputs(source, config), stack.enter_context(Scratch())
                plan, blocks = ReadingPlan(inputs, config, **options), blocks_of(inputs)
                workers = stack.enter_context(Workers(count, self._machines))
                deal = partial(deal_all, plan, inputs, blocks, self._shared(inputs), memory=memory // 4)
                dealt, bad_rows = deal(workers.actors), Store(memory // 8, scratch)
                sizes = sum((Counter(batch) for each in dealt for batch in each.batches), Counter[int]())
                if count > 1 and min(sizes[rank] for rank in range(count)) < MIN_SHARD_ROWS:
                    dealt = deal((workers := stack.enter_context(Workers(1, 1))).actors)
                for frame in (frame for each in dealt for frame in each.bad_rows):
                    bad_rows.add(frame)
                plan.write_aside(bad_rows, inputs)
                workers.sources = _sources(inputs, blocks, dealt)
                refuse_empty(plan, workers.sources, bad_rows)
            workers.open(plan, blocks, dealt, memory=memory * workers.machines // workers.count, **own)
            known = own.get("deleted", deletions.NO_DELETIONS)
            workers.deletions = deletions.merged([known, *(each.deletions for each in dealt)])
            yield workers

    def _shared(self, inputs: list[Input]) -> list[bool]:
        """Whether every node can read each."""
        locations = [found.file.location if found.file else None for found in inputs]
        seen = [fingerprints(locations), *self._on_each(working_nodes(), partial(fingerprints, locations))]
        return [bool(here) and all(here == there for there in others) for here, *others in zip(*seen, strict=True)]

    def _on_each[T](self, nodes: list[dict[str, Any]], function: Callable[[], T]) -> Iterator[T]:
        task = partial(ray.remote(lambda: function()).options, num_cpus=1)
        answers = [task(scheduling_strategy=on_node(node)).remote() for node in nodes]
        return (ray.get(answer, timeout=START_SECONDS) for answer in answers)

    def _checked_nodes(self) -> list[dict[str, Any]]:
        """Other code on one node would give wrong features, and no error."""
        digests = self._on_each(nodes := working_nodes(), code_digest)
        for node in nodes:
            try:
                same = next(digests) == code_digest()
            except RayTaskError:
                same = False
            if not same:
                raise UserError(
                    f"The Ray node at {node['NodeManagerAddress']} lacks this release of Clickwise. "
                    "Install the same one on every node."
                )
        return nodes


def _sources(inputs: list[Input], blocks: list[Block], dealt: list[Dealt]) -> list[Source]:
    sources, first = [], 0
    for index, found in enumerate(inputs):
        own = [each for block, each in zip(blocks, dealt, strict=True) if block.input == index]
        rows, carried = sum(each.rows for each in own), np.concatenate([each.deletions for each in own])
        sources.append(Source(found.name, first, rows, carried, found.digest))
        first += rows
    return sources
