"""Choosing between the journals."""

import os
from pathlib import Path

from clickwise.errors import UserError
from clickwise.serving.journal.contract import Journal
from clickwise.serving.journal.sqlite import SqliteJournal


def open_journal(
    data: str | os.PathLike[str] | None, redis: str | None, *, read_only: bool = False, allow_event_loss: bool = False
) -> Journal:
    """The journal in a data folder or in Redis."""
    if redis is None:
        assert data is not None
        return SqliteJournal(Path(data), read_only=read_only)
    if data is not None:
        raise UserError("Give --data or --redis, not both: with Redis, the journal and the snapshots are there.")
    try:
        from clickwise.serving.journal.redis_stream import RedisJournal
    except ModuleNotFoundError as error:
        raise UserError("--redis needs the redis extra: pip install 'clickwise[redis]'.") from error
    return RedisJournal(redis, read_only=read_only, allow_event_loss=allow_event_loss)
