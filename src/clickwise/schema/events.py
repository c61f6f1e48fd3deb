"""Events, as the label join gives them and the fold takes them."""

from typing import Any

from clickwise.kernels.jit import inlined
from clickwise.kernels.record import Record, f4, i4, i8

# Kinds of event. At equal times they sort in this order. A PEEK scores a page and changes nothing.
PAGE, CLICK, DWELL, PEEK = range(4)
NEVER = -(2**62)  # A time before all others.


class Event(Record):
    """What happened."""

    time: i8
    row: i8  # From the start of the stream.
    value: f4  # A page's number of rows, a number of clicks, or seconds.
    kind: i4


@inlined
def is_folded(time: Any, cut_off: int, is_held: Any) -> Any:
    """Pages before the cut-off are. Several may share its very time, so of those only the ones that the state holds."""
    return (time < cut_off) | ((time == cut_off) & is_held)
