"""Prometheus metrics. A request only adds to plain counts; the rest is read from the engine when it is asked for."""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from clickwise.schema.roles import SECOND
from clickwise.serving.engine import Engine

BUCKETS = (0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, float("inf"))
PATHS = ("/v1/predict", "/v1/auction", "/v1/events", "other")


def _counter(name: str, meaning: str, label: str, counts: Mapping[str, float]) -> Metric:
    family = CounterMetricFamily(f"clickwise_{name}", meaning, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family


def _total(name: str, meaning: str, value: float) -> Metric:
    return CounterMetricFamily(f"clickwise_{name}", meaning, value)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"clickwise_{name}", meaning, value)


class Metrics(Collector):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._requests: Counter[tuple[str, int]] = Counter()
        self._buckets = {path: [0] * len(BUCKETS) for path in PATHS}
        self._seconds = dict.fromkeys(PATHS, 0.0)
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def count(self, path: str, status: int, seconds: float) -> None:
        path = path if path in self._seconds else "other"
        self._requests[path, status] += 1
        self._buckets[path][bisect_left(BUCKETS, seconds)] += 1
        self._seconds[path] += seconds

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        yield from self._learning()
        yield from self._health()

    def _traffic(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("clickwise_requests", "Requests answered.", labels=["path", "status"])
        for (path, status), count in self._requests.copy().items():
            requests.add_metric([path, str(status)], count)
        latency = HistogramMetricFamily("clickwise_request_seconds", "Time to answer.", labels=["path"])
        bounds = [str(bound).replace("inf", "+Inf") for bound in BUCKETS]
        for path, counts in self._buckets.items():
            latency.add_metric([path], list(zip(bounds, accumulate(counts), strict=True)), self._seconds[path])
        yield from (requests, latency)

    def _learning(self) -> Iterator[Metric]:
        online_model = self._engine.replica.online_model
        layout, read, timeline = online_model.layout, online_model.label_join.read, online_model.stream.fold.timeline
        passes = online_model.passes
        yield _total("scored_ads", "Ads scored for predictions and auctions.", passes.scored)
        missing = dict(zip(layout.fields, (passes.scored - passes.present).tolist(), strict=True))
        yield _counter("missing_fields", "Scored ads that lacked a field of the model.", "field", missing)
        yield _counter(
            "events", "Events folded.", "type", {kind: read(f"{kind}s") for kind in ("page", "click", "dwell")}
        )
        ignored = {"repeat": read("repeats"), "late": read("late"), "before_cut_off": read("before_cut_off")}
        yield _counter("ignored_events", "Events that were journalled and changed nothing.", "reason", ignored)
        yield _total("waiting_events", "Clicks and dwells that came with no known page, and waited.", read("early"))
        yield _total("impressions", "Ads shown, with merged and weighted rows in full.", online_model.impressions)
        yield _total(
            "predicted_clicks", "The sum of pClick over ads shown, each at its position.", online_model.predicted
        )
        yield _total("actual_clicks", "Clicks on ads shown.", online_model.clicks)
        yield _counter("unseen_ids", "Ads shown whose id had little or no history.", "field", online_model.unseen)
        discounted = {kind: timeline.guard.discounted[kind] for kind in ("impressions", "clicks")}
        yield _counter("discounted", "Traffic that the guard kept from the shared state.", "type", discounted)
        yield _gauge("learning_paused", "1 while pages come and clicks do not.", timeline.outage["paused"])
        yield _total("unlearned_rows", "Rows never learned, for their clicks were lost.", timeline.outage["skipped"])

    def _health(self) -> Iterator[Metric]:
        replica, now = self._engine.replica, time.time()
        model, online_model, lookups = replica.model, replica.online_model, replica.handler.lookups

        def age(moment: int) -> float:
            return max(now - moment / SECOND, 0)  # An event may be a little ahead of the clock.

        info = GaugeMetricFamily("clickwise_model_info", "The model in use.", labels=["model", "name"])
        info.add_metric([model.id, model.name], 1)
        yield info
        if model.cut_off is not None:
            yield _gauge("model_age_seconds", "Time since the model's cut-off.", age(model.cut_off))
        if latest := max(online_model.latest, online_model.label_join.read("cut_off") * model.layout.timed):
            yield _gauge("state_age_seconds", "Time since the latest event that was folded.", age(latest))
        yield _gauge("journal_up", "0 while the journal cannot be used.", replica.journal_is_up)
        lag = (now - replica.synced_at) * replica.journal.is_shared
        yield _gauge("journal_lag_seconds", "Time since this replica had last read the journal to its end.", lag)
        failures = {"tend": 0} | dict(replica.failures)
        yield _counter("background_failures", "Failures of snapshots and other chores.", "chore", failures)
        yield _gauge("stale_files", "1 while the catalogue or a side table cannot be reloaded.", lookups.is_stale)
        if lookups.catalogue.value is not None:
            yield _gauge("catalogue_ads", "Ads in the catalogue.", len(lookups.catalogue.value))
