"""The clock that all state ages by. It never goes back, and a silence of the whole stream counts as a day at most."""

from clickwise.kernels.jit import inlined
from clickwise.kernels.record import Record, i8
from clickwise.schema.events import NEVER
from clickwise.schema.roles import DAY


class Clock(Record):
    """In microseconds."""

    time: i8  # The latest time of any event.
    elapsed: i8
    label_window: i8


@inlined
def elapsed_at(clock: Clock, time: int) -> int:
    return clock.elapsed if clock.time == NEVER else clock.elapsed + min(max(time - clock.time, 0), DAY)
