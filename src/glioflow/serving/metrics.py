"""The server's Prometheus metrics."""

import time
from collections.abc import Iterator, Sized
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from glioflow.serving.model_repository import ModelRepository


class ServerMetrics:
    def __init__(self, repository: ModelRepository, queue: Sized) -> None:
        self._repository, self._queue = repository, queue
        self.registry = registry = CollectorRegistry()
        self.requests = Counter(
            "glioflow_requests", "Responses sent.", ["route", "status"], registry=registry
        )
        self.request_seconds = Histogram(
            "glioflow_request_seconds",
            "Response latency, including upload and queueing.",
            ["route"],
            registry=registry,
        )
        self.segment_seconds = Histogram(
            "glioflow_segment_seconds",
            "Time to check and segment a case.",
            ["model", "version"],
            registry=registry,
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily("glioflow_queue", "Requests in the queue.", len(self._queue))
        yield GaugeMetricFamily(
            "glioflow_registry_down",
            "1 while the registry is unreachable.",
            self._repository.is_registry_down,
        )
        serving = _create_model_gauge("glioflow_serving", "1 for the served version of each model.")
        score = _create_model_gauge(
            "glioflow_drift_score", "Drift of recent cases; about 1 without drift."
        )
        flagged = _create_model_gauge(
            "glioflow_drift_flagged", "1 while recent cases have drifted."
        )
        for model in self._repository.models.values():
            labels = [model.name, model.version]
            serving.add_metric(labels, 1)
            if (drift := model.compute_drift()) and drift.flagged is not None:
                score.add_metric(labels, drift.score)
                flagged.add_metric(labels, drift.flagged)
        broken = _create_model_gauge(
            "glioflow_broken_champion", "1 for a champion that fails to load."
        )
        for name, failure in self._repository.failures.items():
            broken.add_metric([name, failure.version], 1)
        yield from (serving, score, flagged, broken)


def _create_model_gauge(name: str, documentation: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(name, documentation, labels=["model", "version"])


@dataclass(frozen=True)
class MetricsMiddleware:
    """ASGI middleware that counts and times responses by route template, never by raw path."""

    app: ASGIApp
    metrics: ServerMetrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()

        def record_response(status: int) -> None:
            route = getattr(scope.get("route"), "path", "other")
            self.metrics.requests.labels(route, status).inc()
            self.metrics.request_seconds.labels(route).observe(time.perf_counter() - start_time)

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                record_response(message["status"])
            await send(message)

        try:
            await self.app(scope, receive, send_and_record)
        except Exception:
            record_response(500)
            raise
