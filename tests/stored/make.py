"""Stores what a release saves, for later releases to open. Run it with that release: `python -m tests.stored.make N`.

The archive has simulated logs, models of several kinds, a data folder, a Redis dump, and the scores that they gave.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from datetime import datetime
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import redis

import clickwise
from clickwise.config import Config
from clickwise.serving import Engine
from clickwise.simulate import Scenario, simulate
from tests.serving.conftest import Redis
from tests.serving.traffic import events_of, probe, whole_pages

OWN_COLUMNS = {"numeric": ["rating"], "multi": ["tags"], "features": ["shelf"]}
MODELS = {
    "auto": {},
    "lr": {"model": "lr"},
    "gru+gbdt": {"model": "gru+gbdt", "log": OWN_COLUMNS, "features": {"crosses": [["user", "topic"]]}},
    "gbdt2nn": {"model": "gbdt2nn"},
    "zhang-rnn": {"model": "zhang-rnn"},
    "bing-nn": {"model": "bing-nn"},
    "timeless": {"model": "stack", "log": OWN_COLUMNS | {"columns": {"time": "", "click_time": ""}}},
}


def served(model, events, copy_journal, **journal):
    """A snapshot, then more events and a deletion, as a server that was killed leaves them."""
    with Engine(model, **journal) as engine:
        engine.events(events[:150])
        engine.maintain()
        engine.events(events[150:])
        engine.forget(next(event["user"] for event in reversed(events) if event.get("user")))
        copy_journal()
        return probe(engine, events)


def make(folder):
    log = simulate(Scenario(users=220, days=6, end=datetime(2026, 3, 15))).drop("truth")
    draws = np.random.default_rng(0).random(len(log))
    log = log.with_columns(
        rating=pl.Series(5 * draws).round(1),
        tags=pl.concat_list("topic", "device"),
        shelf=pl.Series((7 * draws).astype(int)).cast(pl.String),
    )
    early = whole_pages(log, 1800)
    later = whole_pages(log, 500, len(early))
    later.write_parquet(folder / "later.parquet")
    scores = {}
    for name, settings in MODELS.items():
        clickwise.train(early, config=msgspec.convert(settings, Config), output=folder / name)
        (folder / name / "report.html").unlink()
        model = clickwise.load(folder / name)
        scores[name] = {"id": model.id, "frozen": model.predict(later, frozen=True), "learning": model.predict(later)}
    events = events_of(later.drop("rating", "tags", "shelf"))
    with tempfile.TemporaryDirectory() as scratch:
        live, server = Path(scratch) / "data", Redis(scratch)
        client = redis.Redis.from_url(server.url)
        model = clickwise.load(folder / "auto")
        scores["data"] = served(model, events, lambda: shutil.copytree(live, folder / "data"), data=live)
        scores["redis"] = served(model, events, client.save, redis=server.url)
        shutil.copy(Path(scratch) / "dump.rdb", folder)
        server.kill()
    (folder / "scores.json").write_text(json.dumps(scores, default=np.ndarray.tolist))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder))
        with tarfile.open(Path(__file__).with_name(f"format{sys.argv[1]}.tar.xz"), "w:xz") as archive:
            archive.add(folder, ".", filter=anonymous)
