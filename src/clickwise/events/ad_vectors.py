"""Each ad's last vector, for the rows and requests that leave it out."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from clickwise.schema.values import VECTOR_TYPE
from clickwise.state.stores import Scope, State, Store

MAX_BYTES = 1 << 30  # Past it, the ads that have gone longest without being shown lose theirs.
ENTRY_BYTES = 200  # What Python adds to each.


class AdVectors(Store):
    """By the hash of the ad's id. They are kept whole, so that a model with other components can take them over."""

    scope = Scope.ENTITY

    def __init__(self, size: int) -> None:
        self.size, self.known = size, OrderedDict[int, bytes]()
        self.cell_bytes = size * VECTOR_TYPE.itemsize

    def peek(self, ads: Sequence[int], cells: Sequence[bytes | None]) -> list[bytes | None]:
        """The cells, with their gaps filled."""
        return [cell or self.known.get(ad) for ad, cell in zip(ads, cells, strict=True)]

    def fold(self, ads: Sequence[int], cells: Sequence[bytes | None]) -> list[bytes | None]:
        """As `peek`, and each vector is remembered for the rows after it."""
        known, filled, room = self.known, [], MAX_BYTES // (self.cell_bytes + ENTRY_BYTES)
        for ad, given in zip(ads, cells, strict=True):
            filled.append(cell := given or known.get(ad))
            if ad and cell:
                known[ad] = cell
                known.move_to_end(ad)
                if len(known) > room:
                    known.popitem(last=False)
        return filled

    def state(self, now: int) -> State:
        vectors = np.frombuffer(b"".join(self.known.values()), VECTOR_TYPE).reshape(-1, self.size)
        return {"scope": self.scope, "ads": np.fromiter(self.known, np.uint64), "vectors": vectors}

    def restore(self, state: State) -> None:
        self.known = OrderedDict(zip(state["ads"].tolist(), map(np.ndarray.tobytes, state["vectors"]), strict=True))
