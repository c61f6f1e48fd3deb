"""From a body's bytes to typed requests, with errors that say what is wrong."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from clickwise.errors import UserError
from clickwise.serving.schemas import MAX_OBJECTS, RequestSchemas
from clickwise.system.settings import suggestion

Decode = Callable[[bytes], Any]


class MalformedError(UserError):
    """A body that is not JSON."""


class TooLargeError(UserError):
    """A body past a limit on its size."""


def decode(decoder: Decode, body: bytes, known: Sequence[str] = ()) -> Any:
    if len(body) > 2 * MAX_OBJECTS and body.count(b"{") > MAX_OBJECTS:
        raise TooLargeError(f"The body has more than the limit of {MAX_OBJECTS:,} events and ads.")
    try:
        return decoder(body.removeprefix(BOM_UTF8))
    except msgspec.ValidationError as error:
        message = str(error).replace("`$.", "`")
        unknown = re.match("Object contains unknown field `(.{1,100}?)`", message)
        message = message if len(message) < 400 else f"{message[:200]} ... {message[-100:]}"
        raise UserError(f"{message}.{suggestion(unknown[1], {*known} - {unknown[1]}) if unknown else ''}") from None
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"The body is not JSON in UTF-8, or is nested too deeply: {error}.") from None


class RequestDecoder:
    """Of one kind of request. Each field of a type costs time for every ad, so it first tries those seen before."""

    def __init__(self, schemas: RequestSchemas, kind: str) -> None:
        self._schemas, self._kind, self._seen = schemas, kind, (frozenset[str](), frozenset[str]())
        self._full, self._narrow = _decoder(schemas.types[kind]), _decoder(schemas.narrowed(*self._seen)[kind])

    def decode(self, body: bytes) -> Any:
        try:
            return self._narrow(body)
        except msgspec.ValidationError:
            request = self._full(body)
        self._widen(msgspec.json.decode(body))
        return request

    def _widen(self, request: dict[str, Any]) -> None:
        pages, known = request["events"] if self._kind == "events" else [request], self._schemas.ad_fields
        top, of_ads = self._seen
        ads = (ad for page in pages for ad in page.get("ads") or ())
        seen = top.union(*pages).intersection(known), of_ads.union(*ads)
        if seen != self._seen:
            self._seen, self._narrow = seen, _decoder(self._schemas.narrowed(*seen)[self._kind])


def _decoder(request_type: type) -> Decode:
    return msgspec.json.Decoder(request_type, strict=False).decode
