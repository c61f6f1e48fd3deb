"""Live scoring, auctions and learning from events: `Engine` in a program, or `clickwise serve` over HTTP."""

from clickwise.serving.engine import Engine
from clickwise.serving.journal.contract import UnavailableError

__all__ = ["Engine", "UnavailableError"]
