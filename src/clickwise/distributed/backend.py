"""A Ray cluster as a backend: one worker on each node that has a CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.train import TrainingFailedError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from clickwise.config import Config
from clickwise.distributed.distribute import distribute_fold, distribute_scorer
from clickwise.distributed.fitting import fit_together
from clickwise.distributed.shards import Shard
from clickwise.errors import UserError
from clickwise.features.pipeline import Fold
from clickwise.models.stream import Scorer
from clickwise.system.progress import logger
from clickwise.training.backend import Backend, T
from clickwise.training.examples import Examples
from clickwise.training.resume import Checkpoints, code_digest

ATTEMPTS = 4
START_SECONDS = 60
# A network trains on two threads.
WORKER_CPUS = 2


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].rstrip(".")


def working_nodes() -> list[dict[str, Any]]:
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
    if not nodes:
        raise UserError("No node of the Ray cluster has a CPU to work on. Check `ray status`.")
    return nodes


def on_node(node: dict[str, Any]) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)


class Cluster(Backend):
    def __init__(self) -> None:
        self.shards: list[Any] = []
        logger.info("Working on %d nodes of a Ray cluster.", len(self.run(self._checked_nodes)))

    def run(self, work: Callable[[], T]) -> T:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                return work()
            except GetTimeoutError as error:
                raise UserError(
                    f"A node of the Ray cluster had no CPU free in {START_SECONDS} seconds. Check `ray status`."
                ) from error
            except RayTaskError:  # Our own code failed, and would again.
                raise
            except (RayError, TrainingFailedError) as error:
                failure = error
                if attempt < ATTEMPTS:
                    logger.warning("A worker was lost. Doing this step again on the nodes that are left.")
            finally:
                while self.shards:
                    ray.kill(self.shards.pop())
        raise UserError(f"The Ray cluster's workers failed {ATTEMPTS} times: {last_line(str(failure))}.") from failure

    def spread(self, fold: Fold, scorer: Scorer | None = None) -> None:
        # Counters, history and scoring run side by side.
        actor = partial(ray.remote(Shard).options, num_cpus=1, max_concurrency=3)
        nodes = working_nodes()
        for index, node in enumerate(nodes):
            self.shards.append(actor(scheduling_strategy=on_node(node)).remote(fold.layout, index, len(nodes)))
        ray.get([shard.ready.remote() for shard in self.shards], timeout=START_SECONDS)
        distribute_fold(fold, self.shards)
        if scorer:
            distribute_scorer(scorer, self.shards, fold.timeline.now)

    def fit_ahead(
        self, fit: Callable[[Any, Any], Any], config: Config, data: Examples, checkpoints: Checkpoints
    ) -> None:
        def attempt() -> None:
            cpus = [int(node["Resources"]["CPU"]) for node in working_nodes()]
            fit_together(fit, config, data, checkpoints, len(cpus), min(*cpus, WORKER_CPUS))

        self.run(attempt)

    def _checked_nodes(self) -> list[dict[str, Any]]:
        """Other code on one node would give wrong features, and no error."""
        nodes, task = working_nodes(), partial(ray.remote(code_digest).options, num_cpus=1)
        answers = [task(scheduling_strategy=on_node(node)).remote() for node in nodes]
        for node, answer in zip(nodes, answers, strict=True):
            try:
                same = ray.get(answer, timeout=START_SECONDS) == code_digest()
            except RayTaskError:
                same = False
            if not same:
                raise UserError(
                    f"The Ray node at {node['NodeManagerAddress']} lacks this release of Clickwise. "
                    "Install the same one on every node."
                )
        return nodes
