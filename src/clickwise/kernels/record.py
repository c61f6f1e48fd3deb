"""Record types, whose annotations give NumPy their layout and mypy their fields."""

from collections.abc import Callable, Sequence
from struct import Struct
from typing import Annotated, Any, ClassVar

import numpy as np

u1 = Annotated[int, "u1"]
i2 = Annotated[int, "i2"]
i4 = Annotated[int, "i4"]
u4 = Annotated[int, "u4"]
i8 = Annotated[int, "i8"]
u8 = Annotated[Any, "u8"]  # A hash. Arithmetic with a plain int would turn it into a float.
f4 = Annotated[float, "f4"]
f8 = Annotated[float, "f8"]


class Record:
    """A subclass serves as a dtype, and as the type of one element in a kernel.

    >>> class Pair(Record):
    ...     key: u8
    ...     count: f4
    >>> np.zeros(2, Pair)["count"]
    array([0., 0.], dtype=float32)
    """

    dtype: ClassVar[np.dtype]
    fields: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        cls.dtype = np.dtype([(name, hint.__metadata__[0]) for name, hint in cls.__annotations__.items()], align=True)
        cls.fields = tuple(cls.__annotations__)

    @classmethod
    def packer(cls, *names: str) -> Callable[..., bytes]:
        """What makes a record's bytes of these fields, which are in the order declared. The others are zero.

        For a request's few rows, this takes a fraction of the time of NumPy's own ways.
        """
        layout, end = "", 0
        for kind, offset in (cls.dtype.fields[name][:2] for name in names):  # type: ignore[index]
            layout, end = f"{layout}{offset - end}x{kind.char}", offset + kind.itemsize
        return Struct(f"{layout}{cls.dtype.itemsize - end}x").pack


def whole(records: np.ndarray) -> np.ndarray:
    """A view to copy from or to. NumPy copies records field by field, which takes 15 times as long."""
    return records.view(f"V{records.itemsize}") if records.dtype.names else records


def concatenate(parts: Sequence[np.ndarray]) -> np.ndarray:
    """As NumPy's, but as quick for records, and it keeps their alignment."""
    return np.concatenate(list(map(whole, parts))).view(parts[0].dtype)
