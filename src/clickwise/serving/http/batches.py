"""Requests that arrive in one turn of the event loop are scored together. None waits for others."""

import asyncio
from collections.abc import Callable
from typing import Any

from clickwise.serving.engine import Engine

TOGETHER = 32  # The most requests that are scored in one pass.
Deliver = Callable[[Any], None]  # It takes a reply, or an exception.


class Batches:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._asked: list[tuple[str, bytes]] = []
        self._askers: list[Deliver] = []

    def add(self, kind: str, body: bytes, deliver: Deliver) -> None:
        if not self._asked:
            asyncio.get_running_loop().call_soon(self._answer)
        self._asked.append((kind, body))
        self._askers.append(deliver)

    def answer_alone(self, kind: str, body: bytes, deliver: Deliver) -> None:
        """At once, for a request that is likely to be the only one of its turn."""
        self._deliver([(kind, body)], [deliver])

    async def ask(self, kind: str, body: bytes) -> Any:
        answer = asyncio.get_running_loop().create_future()
        self.add(kind, body, lambda reply: None if answer.cancelled() else answer.set_result(reply))
        if isinstance(reply := await answer, Exception):
            raise reply
        return reply

    def _answer(self) -> None:
        asked, askers = self._asked[:TOGETHER], self._askers[:TOGETHER]
        del self._asked[:TOGETHER], self._askers[:TOGETHER]
        if self._asked:
            asyncio.get_running_loop().call_soon(self._answer)
        self._deliver(asked, askers)

    def _deliver(self, asked: list[tuple[str, bytes]], askers: list[Deliver]) -> None:
        try:
            for reply in self._engine.replica.arms.answer(asked):
                askers[0](reply)
                del askers[0]
        except Exception as error:
            for deliver in askers:
                deliver(error)
