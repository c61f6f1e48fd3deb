"""How Ray Train workers fit a stage together."""

import asyncio
import socket
from collections.abc import Sequence
from typing import Any

import numpy as np
import ray
import ray.train

from clickwise.models.stage import Packed
from clickwise.training.communicator import Communicator


class Rendezvous:
    """A Ray actor beside the driver, where the workers pool what they have learned."""

    def __init__(self, size: int) -> None:
        self.barrier = asyncio.Barrier(size)
        self.brought: list[Any] = [None] * size
        self.finished: list[tuple[str, Packed]] = []

    async def gather(self, rank: int, value: Any) -> list[Any]:
        """Every worker's value, in order of rank, once all have come."""
        self.brought[rank] = value
        await self.barrier.wait()
        values = list(self.brought)
        await self.barrier.wait()
        return values

    async def average(self, rank: int, count: int, array: np.ndarray) -> tuple[int, np.ndarray]:
        return Communicator().average(*zip(*await self.gather(rank, (count, array)), strict=True))

    async def hand_in(self, name: str, stage: Packed) -> None:
        self.finished.append((name, stage))

    async def collect(self) -> list[tuple[str, Packed]]:
        finished, self.finished = self.finished, []
        return finished


class RayCommunicator(Communicator):
    def __init__(self, rendezvous: Any) -> None:
        context = ray.train.get_context()
        self.rendezvous, self.rank, self.size = rendezvous, context.get_world_rank(), context.get_world_size()

    def average(self, counts: Sequence[int], weights: Sequence[np.ndarray]) -> tuple[int, np.ndarray]:
        return ray.get(self.rendezvous.average.remote(self.rank, *super().average(counts, weights)))

    def agree(self, copies: Sequence[np.ndarray]) -> None:
        _, mean = self.average([1], copies[:1])
        for copy in copies:
            copy[:] = mean

    def leave(self) -> None:
        """Machines that round differently might stop at different epochs. The run then fails instead of hanging."""
        if any(ray.get(self.rendezvous.gather.remote(self.rank, None))):
            raise RuntimeError("The workers are out of step.")

    def boost(self, settings: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        # A new port each time: the system keeps the last one for a while after LightGBM has closed it.
        with socket.socket() as spare:
            spare.bind(("", 0))
            port = spare.getsockname()[1]
            machines = ray.get(self.rendezvous.gather.remote(self.rank, f"{ray.util.get_node_ip_address()}:{port}"))
        network = {"machines": ",".join(machines), "num_machines": self.size, "local_listen_port": port}
        learner = {"tree_learner": "data", "pre_partition": True}
        booster = super().boost(settings | network | learner if self.size > 1 else settings, *arguments, **options)
        return booster.free_network()
