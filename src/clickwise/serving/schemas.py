"""The JSON that clients send: types built for one model's fields, and the limits on them."""

from collections.abc import Container, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from clickwise.schema import roles
from clickwise.schema.config import STRING_ROLES, LogConfig
from clickwise.schema.limits import MAX_VECTOR_SIZE
from clickwise.schema.money import MAX_MONEY

MAX_BODY_BYTES = 4 << 20
MAX_ADS = 1_000
MAX_EVENTS = 10_000
MAX_OBJECTS = 100_000  # Events and ads together, in one body.
MAX_EXCLUDED = 10_000
# A value at the top level counts once for each ad.
MAX_SHARED_CHARACTERS = 16_000_000

# Where `price` is a feature, an auction's reply has its value here, since the reply's `price` is that of a click.
LISTED_PRICE = "listed_price"

Kind = Literal["text", "multi", "number", "vector"]
Id = str | int | float
Position = Annotated[str, Meta(max_length=32)] | int
Money = Annotated[float, Meta(ge=0, le=MAX_MONEY)]
FolderPath = Annotated[str, Meta(min_length=1, max_length=4096, pattern="^[^\\x00]*$")]
VALUES: dict[Kind, Any] = {
    "text": Id | bool | None,
    "multi": Id | bool | list[Id | bool | None] | None,
    "number": Annotated[float, Meta(ge=-3e38, le=3e38)] | bool | None,
    "vector": Annotated[list[Annotated[float, Meta(ge=-3e38, le=3e38)]], Meta(max_length=MAX_VECTOR_SIZE)] | None,
}
NUMBER_ROLES: dict[str, Any] = {
    "bid": Money,
    "price": Money,
    "click_price": Money,
    "pclick": Annotated[float, Meta(ge=0, le=1)],
    "pconversion": Annotated[float, Meta(ge=0, le=1)],
    "conversion_value": Annotated[float, Meta(ge=0, le=3e38)],  # As it was predicted.
    "weight": Annotated[float, Meta(ge=0, le=1e6)],
    "impressions": Annotated[int, Meta(ge=1, le=10**6)],
    "randomized": bool,
}
Excluded = Annotated[list[Id], Meta(max_length=MAX_EXCLUDED)]
Owner = Literal["ads", "campaigns", "advertisers", "ad", "campaign", "advertiser"]
AUCTION_FIELDS: list[tuple[str, Any, Any]] = [
    ("slots", Annotated[tuple[Position, ...], Meta(max_length=MAX_ADS)] | None, None),
    ("threshold", Money, 0.0),
    ("reserve", Money, 0.0),
    ("exclude", dict[Owner, Excluded] | Excluded | None, None),
    ("one_per_advertiser", bool, True),
]
# A feature with one of these names can be given on each ad, but not at the top level.
RESERVED = ("type", "ads", "model", "explain", *(name for name, _, _ in AUCTION_FIELDS))


class Strict(Struct, forbid_unknown_fields=True, gc=False):
    pass


class ClickEvent(Strict, tag="click"):
    page: Id
    ad: Id | None = None
    time: str | None = None
    user: Id | None = None
    session: Id | None = None
    click: Annotated[int, Meta(ge=1, le=10**6)] = 1


class DwellEvent(Strict, tag="dwell"):
    page: Id
    dwell: Annotated[float, Meta(ge=0, le=1e9)] | None
    ad: Id | None = None
    time: str | None = None
    user: Id | None = None
    session: Id | None = None


class ConversionEvent(Strict, tag="conversion"):
    page: Id
    ad: Id | None = None
    time: str | None = None
    value: Money | None = None
    user: Id | None = None
    session: Id | None = None


class SwapRequest(Strict):
    path: FolderPath


def field_kinds(config: LogConfig) -> dict[str, Kind]:
    """Every field that may describe an ad, for logs with these settings."""
    kinds: dict[str, Kind] = dict.fromkeys((*STRING_ROLES, "experiment", "session", *config.features), "text")
    kinds.update(dict.fromkeys(config.multi, "multi"))
    kinds.update(dict.fromkeys((*NUMBER_ROLES, *config.numeric), "number"))
    kinds.update(dict.fromkeys([LISTED_PRICE] * ("price" in config.numeric), "number"))
    kinds.update(dict.fromkeys(config.vectors, "vector"))
    return kinds


class RequestSchemas:
    """The request types. As a tuple, an ad is its `texts` and `others`, and a request starts with its `top_fields`."""

    def __init__(self, kinds: Mapping[str, Kind], features: tuple[str, ...]) -> None:
        text_fields = tuple(name for name, kind in kinds.items() if kind in ("text", "multi"))
        types = {name: VALUES[kinds[name]] for name in text_fields}
        for name in (name for name, kind in kinds.items() if kind == "number"):
            types[name] = (
                NUMBER_ROLES[name] | None if name in NUMBER_ROLES and name not in features else VALUES["number"]
            )
        types |= {name: VALUES[kind] for name, kind in kinds.items() if kind == "vector"}
        types |= {"position": Position | None} | dict.fromkeys(roles.OUTCOME_ROLES, Id | bool | None)
        types |= {name: Id | bool | None for name in roles.CONVERSION_ROLES if name not in types}
        self.ad_fields, self._text_fields, self._field_types = tuple(types), text_fields, types
        self.types = self.narrowed(types, types)

    def narrowed(self, at_top: Container[str], of_ads: Container[str]) -> dict[str, Any]:
        """The types of requests that have no other fields of ads than these."""
        types = self._field_types
        # A feature's name need not be one that Python allows.
        names = {name: f"field{index}" for index, name in enumerate(types)}

        def define(name: str, fields: list[Any], namespace: dict[str, Any], **options: Any) -> Any:
            rename = {attribute: name for name, attribute in names.items()}
            return msgspec.defstruct(name, fields, bases=(Strict,), rename=rename, namespace=namespace, **options)

        texts = [name for name in self._text_fields if name in of_ads]
        others = [name for name in types if name in of_ads and name not in texts]
        columns = [(names[name], types[name], "" if name in texts else None) for name in texts + others]
        ads: Any = _at_most(MAX_ADS, define("Ad", columns, {"texts": texts, "others": others}))
        top_fields = [name for name in types if name in at_top and name not in RESERVED]
        top = [(names[name], types[name], None) for name in top_fields] + [("time", str | None, None)]
        unnamed, listed = [*top, ("page", Id | None, None)], {"top_fields": top_fields}
        auction = [*unnamed, ("ads", ads | None, None), *AUCTION_FIELDS, ("explain", bool, False)]
        # An auction's request and its reply may both be posted as the page that was shown.
        own = [("page", Id), ("ads", ads), ("model", Id | None, None), *AUCTION_FIELDS, ("explain", Any, None)]
        page = define("PageEvent", [*top, *own], listed, tag="page", kw_only=True)
        events = _at_most(MAX_EVENTS, page | ClickEvent | DwellEvent | ConversionEvent)
        return {
            "predict": define("PredictRequest", [*unnamed, ("ads", ads)], listed, kw_only=True),
            "auction": define("AuctionRequest", auction, listed),
            "page": page,
            "events": define("EventsRequest", [("events", events)], {}),
        }


def _at_most(count: int, item: Any) -> Any:
    return Annotated[list[item], Meta(max_length=count)]
