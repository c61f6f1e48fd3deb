"""The page at `/`, for trying a model in a browser.

Nothing is kept between calls. The browser sends its visits so far, and they are played on a copy of the model's saved
state, so neither the live state, the journal nor another visitor can see them.
"""

import secrets
import threading
from collections.abc import Callable
from importlib.resources import files
from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from clickwise.features.feature import Trait
from clickwise.schema.roles import SECOND
from clickwise.schema.times import iso_time, now
from clickwise.serving.auctioneer import Reply
from clickwise.serving.decoding import decode
from clickwise.serving.engine import Engine
from clickwise.serving.handler import RequestHandler
from clickwise.serving.schemas import Strict

USER = "clickwise-scratch-user"
# Together these span under an hour, which is as far as an event may run ahead of the clock.
MAX_VISITS, LONGEST_DWELL, PAUSE = 20, 150, 5 * SECOND
Query = Annotated[str, Meta(max_length=500)]
POLICY = (
    "default-src 'none'; script-src 'nonce-{0}'; style-src 'nonce-{0}'; img-src data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class Visit(Strict):
    """A page that was shown, and the ad on it that was clicked, if any."""

    query: Query
    ad: str | None = None
    dwell: Annotated[int, Meta(ge=0, le=LONGEST_DWELL)] | None = None


class Search(Strict):
    query: Query
    visits: Annotated[tuple[Visit, ...], Meta(max_length=MAX_VISITS)] = ()


def play(live: RequestHandler, search: Search) -> Reply:
    """The explained auction that a new user gets after these visits, which start at the model's cut-off.

    `void` has the places of the visits whose ad is no longer on their page, as after a swap or a new catalogue.
    """
    handler, void = live.scratch(), []
    time = min(handler.model.cut_off or now(), now()) + PAUSE

    def auction(query: str, *, explain: bool = False) -> Reply:
        return handler.ask("auction", {"user": USER, "query": query, "time": iso_time(time), "explain": explain})

    for number, visit in enumerate(search.visits):
        page = auction(visit.query)
        events = [page]
        if visit.ad is not None and all(shown["ad"] != visit.ad for shown in page["ads"]):
            void.append(number)
        elif visit.ad is not None:
            time += PAUSE
            click = {"type": "click", "page": page["page"], "ad": visit.ad, "time": iso_time(time)}
            time += (visit.dwell or 0) * SECOND
            stay = click | {"type": "dwell", "time": iso_time(time), "dwell": visit.dwell}
            events += [click] if visit.dwell is None else [click, stay]
        handler.play(events)
        time += PAUSE
    page, catalogue = auction(search.query, explain=True), handler.lookups.catalogue.value
    if catalogue is not None:
        rows = catalogue.rows_of([candidate["ad"] for candidate in page["explain"]])
        for candidate, title in zip(page["explain"], catalogue.columns(rows, ["title"]).get("title", ()), strict=False):
            candidate["title"] = title
    return page | {"void": void, "about": about(handler)}


def about(handler: RequestHandler) -> Reply:
    model, catalogue = handler.model, handler.lookups.catalogue.value
    return {
        "model": model.id,
        "name": model.name,
        "has_dwell": bool(model.layout.columns_with(Trait.DWELL)),
        "queries": catalogue.selector.sample_keywords if catalogue is not None and catalogue.selector else None,
        "most_visits": MAX_VISITS,
    }


def routes(get_engine: Callable[[], Engine]) -> list[Route]:
    html = files(__package__).joinpath("playground.html").read_text(encoding="utf-8")
    one_copy = threading.Lock()

    async def page(_: Request) -> Response:
        nonce = secrets.token_urlsafe()
        return HTMLResponse(html.replace("NONCE", nonce), headers={"content-security-policy": POLICY.format(nonce)})

    async def start(_: Request) -> Response:
        return JSONResponse(about(get_engine().handler))

    def play_alone(search: Search) -> Reply:
        with one_copy:
            return play(get_engine().handler, search)

    async def search(request: Request) -> Response:
        asked = decode(msgspec.json.Decoder(Search).decode, await request.body())
        return JSONResponse(await run_in_threadpool(play_alone, asked))

    return [Route("/", page), Route("/try/start", start), Route("/try/search", search, methods=["POST"])]
