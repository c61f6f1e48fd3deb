"""The OpenAPI document, made from the types that requests are checked against."""

from importlib.metadata import version
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from clickwise.serving.experiments import ChallengerRequest
from clickwise.serving.schemas import RequestSchemas, SwapRequest


class Prediction(Struct):
    model: str
    pclick: list[float] | UnsetType = UNSET
    pconversion: list[float] | UnsetType = UNSET
    conversion_value: list[float] | UnsetType = UNSET
    experiment: str | UnsetType = UNSET


class Accepted(Struct):
    accepted: int


class Deleted(Struct):
    deleted: str


class ModelInUse(Struct):
    model: str
    name: str
    path: str | None
    cut_off: str | None
    fields: list[str]
    label_window: float
    challenger: dict[str, Any] | None


class SpendRow(Struct):
    day: str
    advertiser: str | None
    campaign: str | None
    ad: str | None
    impressions: int
    clicks: int
    charged_clicks: int
    spend: float
    conversions: int
    conversion_value: float
    spend_micros: int


class Spend(Struct):
    time_zone: str
    rows: list[SpendRow]


class Health(Struct):
    status: str


class Refusal(Struct):
    error: str


def describe_api(schemas: RequestSchemas) -> dict[str, Any]:
    types = schemas.types
    operations = [
        ("post", "/v1/predict", "Click probabilities of ads", types["predict"], Prediction),
        ("post", "/v1/auction", "Select, rank, place and price ads", types["auction"], types["page"]),
        (
            "post",
            "/v1/events",
            "Journal and learn from pages, clicks, dwells and conversions",
            types["events"],
            Accepted,
        ),
        ("get", "/v1/spend", "Spend by day, advertiser, campaign and ad", None, Spend),
        ("get", "/v1/model", "The model in use", None, ModelInUse),
        ("put", "/v1/model", "Swap the model", SwapRequest, ModelInUse),
        ("put", "/v1/challenger", "Start an A/B test", ChallengerRequest, ModelInUse),
        ("delete", "/v1/challenger", "End the A/B test", None, ModelInUse),
        ("delete", "/v1/users/{id}", "Delete a user", None, Deleted),
        ("delete", "/v1/sessions/{id}", "Delete a session that stood in for a user", None, Deleted),
        ("get", "/healthz", "Whether the server is ready", None, Health),
        ("get", "/metrics", "Prometheus metrics", None, None),
    ]
    used = list({kind: None for operation in operations for kind in (*operation[3:], Refusal) if kind})
    references, components = msgspec.json.schema_components(used, ref_template="#/components/schemas/{name}")
    content = {kind: {"application/json": {"schema": schema}} for kind, schema in zip(used, references, strict=True)}
    paths: dict[str, dict[str, Any]] = {}
    for method, path, summary, request, reply in operations:
        responses = {
            "200": {"description": summary, "content": content.get(reply, {"text/plain": {}})},
            "default": {"description": "Why the request was refused", "content": content[Refusal]},
        }
        security: list[Any] = [{"admin": []}] if method in ("put", "delete") else [{"token": []}, {}]
        operation: dict[str, Any] = {"summary": summary, "responses": responses}
        operation["security"] = [] if path == "/healthz" else security
        if request:
            operation["requestBody"] = {"required": True, "content": content[request]}
        if "{id}" in path:
            operation["parameters"] = [{"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}]
        if reply is Spend:
            choices = ("since", "until", "advertiser", "campaign", "ad")
            operation["parameters"] = [{"name": name, "in": "query", "schema": {"type": "string"}} for name in choices]
        paths.setdefault(path, {})[method] = operation
    tokens = {name: {"type": "http", "scheme": "bearer"} for name in ("token", "admin")}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Clickwise", "version": version("clickwise")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": tokens},
    }
