"""A live A/B test: which users get the challenger, and how its pages are marked."""

import random
from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import msgspec
import xxhash
from msgspec import Meta

from clickwise.errors import UserError
from clickwise.schema.roles import SESSION_MARK
from clickwise.serving.auctioneer import Reply
from clickwise.serving.handler import RequestHandler
from clickwise.serving.journal.entries import Entry, Page
from clickwise.serving.schemas import FolderPath, Id, Money

CONTROL, CHALLENGER = ARMS = ("control", "challenger")
SHARE = 0.1


class ChallengerRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Without a `path`, the challenger is the model in use. Another `salt` deals the users anew."""

    path: FolderPath | None = None
    share: Annotated[float, Meta(gt=0, lt=1)] = SHARE
    reserve: Money | None = None
    threshold: Money | None = None
    salt: Annotated[str, Meta(max_length=200)] = ""


class Experiment(msgspec.Struct, frozen=True, dict=True):
    """`model` is the id of the challenger's model, or "" if it is whichever is in use."""

    model: str
    asked: ChallengerRequest

    @cached_property
    def _seed(self) -> int:
        """Without the share, so that raising it moves no user back."""
        asked = self.asked
        return xxhash.xxh3_64_intdigest(msgspec.json.encode([self.model, asked.reserve, asked.threshold, asked.salt]))

    @cached_property
    def split(self) -> str:
        """Names this test, and ends in the challenger's share."""
        return f"{self._seed >> 40:06x}:{self.asked.share}"

    def arm_of(self, unit: str) -> str:
        draw = xxhash.xxh3_64_intdigest(unit.encode(), self._seed) / 2**64 if unit else random.random()
        return CHALLENGER if draw < self.asked.share else CONTROL


class _Who(msgspec.Struct):
    user: Id | bool | None = None
    session: Id | bool | None = None
    page: Id | None = None


_decode_who = msgspec.json.Decoder(_Who).decode


class Arms(NamedTuple):
    """The handlers in use. They are replaced together, so that no request sees half of a change."""

    control: RequestHandler
    challenger: RequestHandler | None = None
    experiment: Experiment | None = None

    @property
    def handlers(self) -> list[RequestHandler]:
        """One for each model."""
        return [self.control, *[self.challenger] * bool(self.challenger and self.experiment and self.experiment.model)]  # type: ignore[list-item]

    def answer(self, requests: Sequence[tuple[str, bytes]]) -> Iterable[Reply | UserError]:
        if not (self.challenger and self.experiment):
            return self.control.answer(requests)
        arms, replies = [self.experiment.arm_of(self._unit(body)) for _, body in requests], {}
        for arm, handler in zip(ARMS, (self.control, self.challenger), strict=True):
            own = [at for at in range(len(requests)) if arms[at] == arm]
            for at, reply in zip(own, handler.answer([requests[at] for at in own]), strict=True):
                replies[at] = reply if isinstance(reply, UserError) else reply | {"experiment": arm}
        return [replies[at] for at in range(len(requests))]

    def _unit(self, body: bytes) -> str:
        """The user, or else the session, or else the page. A bad request is refused by whichever arm it reaches."""
        with suppress(ValueError, RecursionError, UserError):
            who, text = _decode_who(body.removeprefix(BOM_UTF8)), self.control.parser.text
            return _unit(text("user", who.user), text("session", who.session)) or text("page", who.page)
        return ""

    def entries(self, body: bytes) -> tuple[list[Entry], int]:
        """A page that does not say its arm gets its user's."""
        entries, count = self.control.entries(body, [handler.lookups for handler in self.handlers[1:]])
        pages: Any = (entry for entry in entries if type(entry) is Page)
        for page in pages if self.challenger and self.experiment else ():
            assert self.challenger and self.experiment
            if not page.first("experiment") and (unit := _unit(page.first("user"), page.first("session"))):
                page.shared["experiment"] = arm = self.experiment.arm_of(unit)
                page.shared.setdefault("model", (self.control if arm == CONTROL else self.challenger).model.id)
            if page.first("experiment") in ARMS:
                page.shared["experiment_split"] = self.experiment.split
        return entries, count


def _unit(user: str, session: str) -> str:
    return user or (session and SESSION_MARK + session)
