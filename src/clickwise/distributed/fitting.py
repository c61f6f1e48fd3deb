"""Fitting on Ray Train. Ray Data takes the examples to the workers, and each finished stage comes back at once."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import ray
import ray.data
from ray.train import DataConfig, WorkerGroupError, get_dataset_shard
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from clickwise.config import Config
from clickwise.distributed.communicator import RayCommunicator, Rendezvous
from clickwise.errors import UserError
from clickwise.events.records import Batch
from clickwise.models.stage import Packed
from clickwise.system.progress import logger, progress
from clickwise.system.scratch import scratch_folder
from clickwise.training.examples import Examples
from clickwise.training.resume import Checkpoints, ResumingTrainer

BLOCK_ROWS = 65_536
BY_ROW = ("labels", "train", "validation", "fresh")
Fit = Callable[[Any, Examples], Any]


def _columns(data: Examples) -> dict[str, np.ndarray]:
    return data.batch._asdict() | {name: getattr(data, name) for name in BY_ROW}


def _blank(data: Examples, rows: int) -> Examples:
    arrays = {name: np.empty((rows, *array.shape[1:]), array.dtype) for name, array in _columns(data).items()}
    return replace(data, batch=Batch(*(arrays.pop(name) for name in Batch._fields)), **arrays)  # type: ignore[arg-type]


def _record(data: Examples) -> np.dtype:
    """An example and its place, since blocks may arrive in any order."""
    return np.dtype([("place", "i8"), *((name, part.dtype, part.shape[1:]) for name, part in _columns(data).items())])


def to_dataset(data: Examples) -> ray.data.Dataset:
    def block(start: int) -> Any:
        places = np.arange(start, min(start + BLOCK_ROWS, len(data.labels)))
        records = np.empty(len(places), _record(data))
        for name, column in _columns(data).items():
            records[name] = column[start : start + BLOCK_ROWS]
        records["place"] = places
        return ray.put(records.view(np.uint8).reshape(len(places), -1))

    return ray.data.from_numpy_refs([block(start) for start in range(0, len(data.labels), BLOCK_ROWS)])


def from_dataset(blocks: ray.data.DataIterator, empty: Examples, rows: int) -> Examples:
    data = _blank(empty, rows)
    for block in blocks.iter_batches(batch_size=BLOCK_ROWS):
        records = block["data"].view(_record(data)).ravel()
        for name, column in _columns(data).items():
            column[records["place"]] = records[name]
    return data


class HandedIn(Checkpoints):
    """A worker's checkpoints. The first worker's go to the driver."""

    def __init__(self, stages: dict[str, Packed], communicator: RayCommunicator) -> None:
        super().__init__()
        self.stages, self.communicator = deepcopy(stages), communicator  # Ray's arrays are read-only.

    def add(self, name: str, stage: Packed) -> None:
        if self.communicator.rank == 0:
            ray.get(self.communicator.rendezvous.hand_in.remote(name, stage))


def _work(fit: Fit, config: Config, empty: Examples, rows: int, stages: dict[str, Packed], rendezvous: Any) -> None:
    communicator, data = RayCommunicator(rendezvous), from_dataset(get_dataset_shard("examples"), deepcopy(empty), rows)
    fit(ResumingTrainer(config, HandedIn(stages, communicator), communicator), data)
    communicator.leave()


def fit_together(fit: Fit, config: Config, data: Examples, checkpoints: Checkpoints, workers: int, cpus: int) -> None:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    rendezvous: Any = ray.remote(Rendezvous).options(num_cpus=0, scheduling_strategy=here).remote(workers)
    work = partial(_work, fit, config, _blank(data, 0), len(data.labels), dict(checkpoints.stages), rendezvous)
    with progress(f"Training on {workers} workers"), scratch_folder() as scratch, ThreadPoolExecutor(1) as thread:
        # Ray's own retries would forget the stages fitted since the start, and wait for a lost node to come back.
        run: Any = RunConfig(storage_path=str(scratch), failure_config=FailureConfig(controller_failure_limit=0))
        trainer = DataParallelTrainer(
            lambda: work(),
            datasets={"examples": to_dataset(data)},
            dataset_config=DataConfig(datasets_to_split=[]),  # All choose by the same rows, and so stop together.
            scaling_config=ScalingConfig(
                num_workers=workers, resources_per_worker={"CPU": cpus}, placement_strategy="STRICT_SPREAD"
            ),
            run_config=run,
        )
        # On the main thread, Ray would take Ctrl-C over for good, and exit with status 0.
        running, ended = thread.submit(trainer.fit), False
        try:
            while not ended:
                ended = bool(wait([running], timeout=0.2).done)
                for name, stage in ray.get(rendezvous.collect.remote()):
                    checkpoints.add(name, stage)
                    logger.info("Stages fitted: %d.", len(checkpoints.stages))
            running.result()
        except WorkerGroupError as error:
            raise next(
                (cause for cause in error.worker_failures.values() if isinstance(cause, UserError)), error
            ) from None
        finally:
            ray.kill(rendezvous)  # Workers that are still running fail, and Ray ends the run.
