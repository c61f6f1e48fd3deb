"""The HTTP interface. Scoring and events take a bare ASGI path, and the rest goes through Starlette."""

import time
from functools import partial
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from clickwise.errors import UserError
from clickwise.serving.decoding import MalformedError, TooLargeError, decode
from clickwise.serving.engine import Engine
from clickwise.serving.experiments import ChallengerRequest
from clickwise.serving.http import playground
from clickwise.serving.http.batches import Batches
from clickwise.serving.http.guards import ADVICE, JSON, Guards, RefusedError, read_body
from clickwise.serving.http.metrics import Metrics
from clickwise.serving.http.openapi import describe_api
from clickwise.serving.http.workers import Workers
from clickwise.serving.journal.contract import UnavailableError
from clickwise.serving.schemas import SwapRequest

SCORING = {"/v1/predict": "predict", "/v1/auction": "auction"}
STATUSES = {MalformedError: 400, TooLargeError: 413, UnavailableError: 503}
LARGE_BODY = 256 << 10  # Such a request is better read on another thread.
# How long a write to the journal may wait for a thread, and then take. To send it again is harmless.
JOURNAL_SECONDS = 5
encode = msgspec.json.Encoder().encode


def status_of(error: UserError) -> int:
    if isinstance(error, RefusedError):
        return error.status
    return next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 422)


def refusal_of(error: UserError) -> tuple[int, bytes]:
    return status_of(error), encode({"error": str(error)})


def json_headers(status: int, length: bytes) -> list[tuple[bytes, bytes]]:
    return [JSON, (b"content-length", length), *ADVICE.get(status, ())]


def json_response(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(encode(content), status, headers, "application/json")


class App:
    def __init__(self, engine: Engine, guards: Guards) -> None:
        self.engine, self.guards, self.metrics = engine, guards, Metrics(engine)
        self._scorers, self._swapper = Workers("scoring", 4), Workers("swap", 1)
        self._writers = Workers("journal", 16, JOURNAL_SECONDS)
        self.batches = Batches(engine)
        routes = [
            Route("/healthz", self._health),
            Route("/metrics", self._metrics),
            Route("/openapi.json", self._openapi),
            Route("/v1/model", self._model, methods=["GET", "PUT"]),
            Route("/v1/challenger", self._challenger, methods=["PUT", "DELETE"]),
            Route("/v1/spend", self._spend),
            Route("/v1/users/{id:path}", self._forget, methods=["DELETE"]),
            Route("/v1/sessions/{id:path}", self._forget_session, methods=["DELETE"]),
            *playground.routes(lambda: engine),
        ]
        handlers: Any = {HTTPException: self._no_route, UserError: self._refusal}
        self._others = Starlette(routes=routes, exception_handlers=handlers)
        self._others.router.redirect_slashes = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, path, status = time.perf_counter(), scope["path"], 500
        try:
            self.guards.check(scope["method"], path, dict(scope["headers"]))
            body = await read_body(receive)
            if path not in SCORING and path != "/v1/events":
                status = await self._pass_on(scope, body, send)
                return
            if scope["method"] != "POST":
                raise RefusedError(405, f"{path} takes POST.")
            if path not in SCORING:
                reply = await self._writers.run(self.engine.events, body, size=len(body))
            elif len(body) > LARGE_BODY:
                reply = await self._scorers.run(self.engine.ask, SCORING[path], body, size=len(body))
            else:
                reply = await self.batches.ask(SCORING[path], body)
            status, content = 200, encode(reply)
        except UserError as error:
            status, content = refusal_of(error)
        finally:
            self.metrics.count(path, status, time.perf_counter() - started)
        headers = json_headers(status, b"%d" % len(content))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": content})

    async def _pass_on(self, scope: Scope, body: bytes, send: Send) -> int:
        status = 500

        async def receive() -> Message:
            return {"type": "http.request", "body": body}

        async def watch(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        await self._others(scope, receive, watch)
        return status

    async def _health(self, _: Request) -> Response:
        return json_response({"status": "ok"})

    def _metrics(self, _: Request) -> Response:
        return Response(self.metrics.text(), media_type=CONTENT_TYPE_LATEST)

    def _openapi(self, _: Request) -> Response:
        return json_response(describe_api(self.engine.handler.parser.schemas))

    def _spend(self, request: Request) -> Response:
        asked = dict(request.query_params)
        return json_response(self.engine.spend(asked.pop("since", None), asked.pop("until", None), **asked))

    async def _model(self, request: Request) -> Response:
        if request.method != "PUT":
            return json_response(self.engine.describe())
        swap = decode(msgspec.json.Decoder(SwapRequest).decode, await request.body())
        return json_response(await self._swapper.run(self.engine.swap, swap.path))

    async def _challenger(self, request: Request) -> Response:
        if request.method == "DELETE":
            return json_response(await self._swapper.run(self.engine.end_challenge))
        asked = msgspec.structs.asdict(decode(msgspec.json.Decoder(ChallengerRequest).decode, await request.body()))
        return json_response(await self._swapper.run(partial(self.engine.challenge, asked.pop("path"), **asked)))

    async def _forget(self, request: Request) -> Response:
        return json_response(await self._writers.run(self.engine.forget, request.path_params["id"]))

    async def _forget_session(self, request: Request) -> Response:
        return json_response(await self._writers.run(self.engine.forget_session, request.path_params["id"]))

    async def _no_route(self, _: Request, error: HTTPException) -> Response:
        return json_response({"error": f"{error.detail}. See /openapi.json."}, error.status_code, error.headers)

    async def _refusal(self, _: Request, error: UserError) -> Response:
        status, content = refusal_of(error)
        response = Response(content, status)
        response.raw_headers = json_headers(status, b"%d" % len(content))
        return response
