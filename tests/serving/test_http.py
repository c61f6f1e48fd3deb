"""What a real server refuses, and what it says of itself."""

import http.client
import socket
import subprocess

import pytest

from clickwise.serving.http.guards import Guards, RefusedError
from clickwise.serving.schemas import MAX_ADS, MAX_BODY_BYTES, MAX_EVENTS
from tests.serving.traffic import ADMIN, Server, clean_environment, command

JSON = {"Content-Type": "application/json"}
AD = {"ad": "a1", "bid": 1}


@pytest.fixture(scope="module")
def server(model_path, tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"), model_path)
    try:
        yield server.ready()
        assert "Traceback" not in server.output.read_text()
    finally:
        server.kill()


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("predict", {}, "ads"),
        ("predict", [], "object"),
        ("predict", {"querry": "boots", "ads": [AD]}, "'query'"),
        ("predict", {"ads": [AD | {"colour": "red"}]}, "colour"),
        ("predict", {"ads": [AD] * (MAX_ADS + 1)}, "ads"),
        ("predict", {"query": "x" * 40_000, "ads": [AD]}, "'query' is longer"),
        ("predict", {"ads": [{"title": "x " * 3000}]}, "'title' has more"),
        ("predict", {"ads": [{"ad": 1e300}]}, "lost digits"),
        ("predict", {"ads": [{"position": "top"}]}, "position"),
        ("predict", {"ads": [{"user": "a"}, {"user": "b"}]}, "user"),
        ("predict", {"time": "0001-01-01", "ads": [AD]}, "time"),
        ("auction", {"query": "boots"}, "--ads"),
        ("auction", {"ads": [AD, {"ad": "a2"}]}, "ads[1] needs a 'bid'"),
        ("auction", {"ads": [{"bid": 1}]}, "ads[0] has no 'ad'"),
        ("auction", {"ads": [AD | {"bid": -1}]}, "bid"),
        ("auction", {"ads": [AD | {"bid": "nan"}]}, "bid"),
        ("auction", {"ads": [AD], "reserve": "inf"}, "reserve"),
        ("auction", {"ads": [AD], "slots": ["ML-1", "ml1"]}, "slots"),
        ("auction", {"ads": [AD], "exclude": {"users": ["u"]}}, "exclude"),
        ("events", {"events": [{"type": "page", "page": "p", "ads": [AD | {"click": 1}]}]}, "its own event"),
        ("events", {"events": [{"type": "click", "page": "p", "ad": "a"}] * (MAX_EVENTS + 1)}, "events"),
    ],
)
def test_a_bad_field_gets_a_422_that_names_it(server, path, body, named):
    reply = server.http.post(f"/v1/{path}", json=body)
    assert reply.status_code == 422 and named in reply.json()["error"]


@pytest.mark.parametrize(
    ("method", "path", "options", "status"),
    [
        ("POST", "/v1/predict", {"content": b"{", "headers": JSON}, 400),
        ("POST", "/v1/predict", {"content": b'{"query": "\xff", "ads": []}', "headers": JSON}, 400),
        ("POST", "/v1/predict", {"content": b'{"query": "\\ud800", "ads": []}', "headers": JSON}, 400),
        ("POST", "/v1/predict", {"content": b'{"ads": []}'}, 415),
        ("POST", "/v1/events", {"content": b"{}", "headers": JSON | {"Content-Encoding": "gzip"}}, 415),
        ("POST", "/v1/events", {"content": [b" " * MAX_BODY_BYTES, b"{}"], "headers": JSON}, 413),
        ("POST", "/v1/predict", {"json": {"query": "x" * 30_000, "ads": [{}] * 1000}}, 413),
        ("GET", "/v1/predict", {}, 405),
        ("GET", "/v2", {}, 404),
        ("GET", "/metrics", {"headers": {"Host": "rebound.example"}}, 403),
        ("DELETE", "/v1/users/u1", {}, 401),
        ("DELETE", "/v1/users/%20", {"headers": ADMIN}, 422),
        ("PUT", "/v1/model", {"json": {"path": "nowhere"}, "headers": ADMIN}, 422),
        ("PUT", "/v1/model", {"json": {"path": "x" * 1000}, "headers": ADMIN}, 422),
    ],
)
def test_other_refusals_have_their_status_and_a_message(server, method, path, options, status):
    reply = server.http.request(method, path, **options)
    assert reply.status_code == status and reply.json()["error"]


def test_a_body_past_the_limit_is_refused_before_it_is_sent(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.http.base_url.port, timeout=30)
    connection.request("POST", "/v1/events", headers=JSON | {"Content-Length": str(MAX_BODY_BYTES + 1)})
    assert connection.getresponse().status == 413
    connection.close()


def test_the_largest_page_is_scored(server):
    ads = [{"ad": number, "title": "cheap boots " * 30} for number in range(MAX_ADS)]
    assert len(server.predict({"ads": ads})["pclick"]) == MAX_ADS


def test_any_id_can_be_deleted(server):
    assert server.call("DELETE", "/v1/users/a%2Fb%20%C3%A9", headers=ADMIN) == {"deleted": "a/b é"}


def test_metrics_count_requests_missing_fields_and_unseen_ids(server):
    before = server.metrics()
    page = server.call("POST", "/v1/auction", {"user": "new", "ads": [{"ad": "new", "bid": 1}]})
    server.events([page, {"type": "click", "page": page["page"], "ad": "new"}])
    after = server.metrics()
    for name in (
        "requests_total /v1/auction 200",
        "request_seconds_count /v1/events",
        "missing_fields_total query",
        "unseen_ids_total ad",
        "unseen_ids_total user",
        "actual_clicks_total",
    ):
        assert after[name] - before.get(name, 0) == 1, name
    assert 0 < after["predicted_clicks_total"] - before["predicted_clicks_total"] < 1
    assert after["state_age_seconds"] < before["state_age_seconds"]


def test_openapi_describes_the_models_own_fields(server, model):
    document = server.call("GET", "/openapi.json")
    assert {"/v1/predict", "/v1/auction", "/v1/events", "/v1/model", "/v1/users/{id}"} <= {*document["paths"]}
    assert {*model.layout.fields} <= {*document["components"]["schemas"]["Ad"]["properties"]}
    assert server.call("GET", "/v1/model")["model"] == model.id


def test_a_token_guards_all_but_health_and_gives_no_admin_rights(model_path, start_server):
    server, client = start_server(model_path, CLICKWISE_TOKEN="secret").ready(), {"Authorization": "Bearer secret"}
    assert server.http.get("/healthz").status_code == 200
    for headers, status in (({}, 401), ({"Authorization": "Bearer secre"}, 401), (client, 200)):
        assert server.http.get("/metrics", headers=headers).status_code == status
        assert server.http.post("/v1/predict", json={"ads": [AD]}, headers=headers).status_code == status
        assert server.http.delete("/v1/users/u1", headers=headers).status_code == 401


def test_admin_calls_are_off_without_their_token():
    with pytest.raises(RefusedError, match="switched off"):
        Guards().check("DELETE", "/v1/users/u1", {b"authorization": b"Bearer "})


def test_a_server_that_cannot_start_says_why(model_path, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cases = {
            "CLICKWISE_TOKEN": ["--host", "0.0.0.0", "--port", taken.getsockname()[1]],
            "Cannot listen": ["--port", taken.getsockname()[1]],
            "Cannot use Redis": ["--port", 0, "--redis", f"redis://:hush@127.0.0.1:{closed.getsockname()[1]}"],
        }
        options = {"cwd": tmp_path, "env": clean_environment(), "stderr": subprocess.PIPE, "text": True}
        started = {why: subprocess.Popen(command("serve", model_path, *more), **options) for why, more in cases.items()}
        for why, process in started.items():
            said = process.communicate()[1]
            assert process.returncode == 2 and why in said and "Traceback" not in said and "hush" not in said


def test_deleting_a_session_takes_the_admin_token(server):
    assert server.http.delete("/v1/sessions/s1").status_code == 401
    assert server.http.delete("/v1/sessions/s1", headers=ADMIN).json() == {"deleted": "s1"}
