"""How shards meet on Ray. The first worker is the meeting place, and large values go from node to node beside it."""

import pickle
from typing import Any

import ray

from clickwise.state.communicator import Communicator

# Ray passes smaller values within its messages.
LARGE_BYTES = 100_000


class RayCommunicator(Communicator):
    """Values are pickled here, since Ray's own arrays are read-only, and Numba would compile anew for those."""

    def __init__(self, rank: int, size: int, first_worker: Any) -> None:
        self.rank, self.size, self._first_worker = rank, size, first_worker

    def gather[T](self, value: T) -> list[T]:
        return self._meet(value, is_wanted=True, wants=True)

    def collect[T](self, value: T) -> list[T]:
        return self._meet(value, is_wanted=self.rank > 0, wants=self.rank == 0)

    def _meet[T](self, value: T, is_wanted: bool, wants: bool) -> list[T]:
        if self.size == 1:
            return [value]
        sent = pickle.dumps(value if is_wanted else None, pickle.HIGHEST_PROTOCOL)
        parcel = ray.put(sent) if len(sent) > LARGE_BYTES else sent
        parcels = ray.get(self._first_worker.meet.remote(self.rank, [parcel], wants))
        others = [each for rank, [each] in enumerate(parcels) if rank != self.rank]
        fetched = iter(ray.get([each for each in others if isinstance(each, ray.ObjectRef)]))
        values = [pickle.loads(next(fetched) if isinstance(each, ray.ObjectRef) else each) for each in others]
        return [*values[: self.rank], value, *values[self.rank :]] if wants else []
