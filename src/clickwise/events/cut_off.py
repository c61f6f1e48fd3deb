"""The one rule for which pages a saved state holds already, offline and online."""

from typing import Any

from clickwise.kernels.jit import inlined


@inlined
def is_folded(time: Any, cut_off: int, is_held: Any) -> Any:
    """Pages before the cut-off are. Several may share its very time, so of those only the ones that the state holds."""
    return (time < cut_off) | ((time == cut_off) & is_held)
