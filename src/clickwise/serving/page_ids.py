"""Ids for pages whose request gave none."""

import os

ID_BYTES, DRAWN_TOGETHER = 12, 256
_unused: list[str] = []
if hasattr(os, "register_at_fork"):  # Or two processes would give out the same.
    os.register_at_fork(after_in_child=_unused.clear)


def new_page_id() -> str:
    """It is random. One call to the system draws many."""
    try:
        return _unused.pop()
    except IndexError:
        first, *others = os.urandom(ID_BYTES * DRAWN_TOGETHER).hex(" ", ID_BYTES).split()
        _unused.extend(others)
        return first
