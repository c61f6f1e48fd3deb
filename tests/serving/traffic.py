"""Logs as the requests that a client would have sent, and servers to send them to."""

import os
import re
import socket
import subprocess
import sys
import time
from datetime import datetime, timedelta

import httpx
import numpy as np
import polars as pl
from prometheus_client.parser import text_string_to_metric_families

PAGE_FIELDS = ("user", "query", "topic", "device")
OUTCOMES = ("click", "click_time", "dwell")
ADMIN = {"Authorization": "Bearer for-admins"}
FAR = "2100-01-01"


def events_of(log, *, timed=True):
    """A log's events in the order of the rules of time. Outcomes after the last page are left out."""
    found = []
    for number, (_, rows) in enumerate(_pages(log)):
        first = rows[0]
        start = first["time"] if timed else number
        page = {"type": "page", "page": first["page"]} | {name: first[name] for name in PAGE_FIELDS if name in first}
        skipped = (*page, *OUTCOMES, "time")
        page["ads"] = [{name: value for name, value in row.items() if name not in skipped} for row in rows]
        found.append((start, 0, page))
        for row in filter(lambda row: row["click"], rows):
            about, clicked = {"page": row["page"], "ad": row["ad"]}, row["click_time"] if timed else start
            found.append((clicked, 1, {"type": "click"} | about))
            if row.get("dwell") is not None:
                back = clicked + timedelta(milliseconds=round(row["dwell"] * 1000)) if timed else start
                found.append((back, 2, {"type": "dwell", "dwell": row["dwell"]} | about))
    found.sort(key=lambda event: event[:2])
    while timed and found[-1][1]:
        found.pop()
    return [event | {"time": time.isoformat()} if timed else event for time, _, event in found]


def _pages(log):
    pages = {}
    for row in log.iter_rows(named=True):
        pages.setdefault(row["page"], []).append(row)
    return pages.items()


def whole_pages(log, rows, after=0):
    """About so many rows, cut between two times."""
    return log.filter(pl.col("time").is_between(log["time"][after], log["time"][after + rows], closed="left"))


def batches_of(events, size):
    return [events[start : start + size] for start in range(0, len(events), size)]


def later(event, **span):
    return event | {"time": (datetime.fromisoformat(event["time"]) + timedelta(**span)).isoformat()}


def assert_same(served, offline):
    assert len(served)
    np.testing.assert_allclose(served, offline, rtol=0, atol=1e-5)


def request_of(page):
    return {name: value for name, value in page.items() if name != "type"}


def replay(server, events):
    """Score each page just before it is shown, as an ad server would. Gives every row's score."""
    scores, waiting = [], []
    for event in events:
        if event["type"] == "page":
            if waiting:
                server.events(waiting)
            scores += server.predict(request_of(event))["pclick"]
            waiting = []
        waiting.append(event)
    server.events(waiting)
    return scores


def probe(server, events, pages=60):
    """The scores of the last pages' ads, as if they were asked for again at the end."""
    last = [event for event in events if event["type"] == "page"][-pages:]
    when = {"time": events[-1]["time"]} if "time" in events[-1] else {}
    return [score for page in last for score in server.predict(request_of(page) | when)["pclick"]]


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def command(*arguments):
    return [sys.executable, "-m", "clickwise", *map(str, arguments)]


def clean_environment(**settings):
    return {name: value for name, value in os.environ.items() if not name.startswith("CLICKWISE_")} | settings


class Server:
    """A `clickwise serve` process, with the calls of an Engine."""

    def __init__(self, folder, *arguments, **environment):
        self.output = folder / f"server-{time.monotonic_ns()}.txt"
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                command("serve", *arguments, "--port", 0),
                cwd=folder,
                stderr=output,
                env=clean_environment(CLICKWISE_ADMIN_TOKEN="for-admins", **environment),
            )
        self.http = httpx.Client(timeout=60, trust_env=False, verify=False)

    def ready(self):
        def address():
            assert self.process.poll() is None, self.output.read_text()
            return re.search(r"http://\S+:\d+(?=\n)", self.output.read_text())

        self.http.base_url = wait_for(address, 180)[0]
        return self

    def call(self, method, path, body=None, **options):
        reply = self.http.request(method, path, json=body, **options)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def predict(self, request):
        return self.call("POST", "/v1/predict", request)

    def auction(self, request):
        return self.call("POST", "/v1/auction", request)

    def spend(self, **choice):
        return self.call("GET", "/v1/spend", params=choice)

    def events(self, events):
        return self.call("POST", "/v1/events", {"events": events})

    def swap(self, path):
        return self.call("PUT", "/v1/model", {"path": str(path)}, headers=ADMIN)

    def metrics(self):
        return read_metrics(self.http.get("/metrics").text)

    def kill(self):
        self.process.kill()
        self.process.wait()


def read_metrics(text):
    """Each sample by its name and label values, such as `events_total page`."""
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {" ".join([s.name.removeprefix("clickwise_"), *s.labels.values()]): s.value for s in samples}
