"""The server's figures, for Prometheus. No label holds anything that a client wrote."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

_SECONDS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300
_GAUGES = {
    "running": "Sequences, or requests to a model that generates none, being computed",
    "waiting": "Those in the queue",
    "idle_prefixes": "Finished sequences that are kept for their prefixes",
    "cache_bytes": "Memory that the caches hold",
    "cache_limit_bytes": "Memory that the caches may hold",
}
_COUNTERS = {
    "steps": "Runs of the model, each for a batch",
    "texts": "Texts that were embedded or scored",
    "prompt_tokens": "Tokens of prompts and texts",
    "cached_tokens": "Tokens of prompts that needed no computing",
    "computed_tokens": "Tokens that went through the model",
    "generated_tokens": "Tokens of replies",
    "preemptions": "Sequences that gave up their caches for lack of memory",
    "audio_seconds": "Length of the recordings that were transcribed",
}

# The figures of each model, by its name.
Measure = Callable[[], Mapping[str, Mapping[str, float]]]


class _ModelCollector(Collector):
    """Asks the models only when Prometheus does, so their figures cost a request nothing."""

    def __init__(self, measure: Measure) -> None:
        self._measure = measure

    def collect(self) -> Iterator[Metric]:
        models = self._measure()
        for kind, meanings in (GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS):
            for name, meaning in meanings.items():
                family = kind(f"quantc_{name}", meaning, labels=["model"])
                for model, figures in models.items():
                    if name in figures:
                        family.add_metric([model], figures[name])
                yield family


class Metrics:
    def __init__(self, measure: Measure) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_ModelCollector(measure))
        requests = Counter(
            "quantc_requests",
            "Requests that have ended. The status is 499 if the client left",
            ["route", "model", "status"],
            registry=registry,
        )
        durations = Histogram(
            "quantc_request_seconds",
            "From a request's arrival to its end",
            ["route", "model"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.first_token_seconds = Histogram(
            "quantc_first_token_seconds",
            "From a streamed request's arrival to its first token",
            ["model"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.body_bytes = Gauge(
            "quantc_body_bytes", "Size of the bodies of all open requests", registry=registry
        )
        self._find_counter: Callable[..., Any] = functools.cache(requests.labels)
        self._find_histogram: Callable[..., Any] = functools.cache(durations.labels)

    def count_request(self, route: str, model: str, status: int, seconds: float) -> None:
        self._find_counter(route, model, status).inc()
        self._find_histogram(route, model).observe(seconds)

    def report(self) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
