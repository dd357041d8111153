"""What `/metrics` shows: the state of the whole service, and the requests of this process."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from http import HTTPMethod
from typing import get_args

import sqlalchemy as sa
from prometheus_client import CollectorRegistry, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scorefield_service.jobs.registry import list_workers
from scorefield_service.schemas import Status
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.database import OUTAGE
from scorefield_service.store.tables import JOBS


class ServiceState(Collector):
    """Read from the database at each scrape, so every API process gives the same figures."""

    def __init__(self, catalogue: Catalogue, worker_timeout: float) -> None:
        self._catalogue, self._worker_timeout = catalogue, worker_timeout

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("scorefield_disk_free_bytes", "Room in the data folder", self._catalogue.free_bytes)
        try:
            stored = list(self._from_database())
        except OUTAGE:
            stored = []
        yield GaugeMetricFamily("scorefield_database_up", "Whether the database answers", bool(stored))
        yield from stored

    def _from_database(self) -> Iterator[Metric]:
        with self._catalogue.engine.connect() as connection:
            rows = connection.execute(sa.select(JOBS.c.status, sa.func.count()).group_by(JOBS.c.status))
            counts = dict.fromkeys(get_args(Status), 0) | dict(rows.all())
        jobs = GaugeMetricFamily("scorefield_jobs", "Jobs by status", labels=["status"])
        for status, count in counts.items():
            jobs.add_metric([status], count)
        yield jobs

        workers = list_workers(self._catalogue, self._worker_timeout)
        yield GaugeMetricFamily("scorefield_workers", "Live workers", sum(worker.alive for worker in workers))
        labels = ["worker", "device"]
        busy = GaugeMetricFamily("scorefield_worker_busy", "Whether a worker has a job", labels=labels)
        age = GaugeMetricFamily("scorefield_worker_heartbeat_age_seconds", "Since its last heartbeat", labels=labels)
        for worker in workers:
            busy.add_metric([worker.id, worker.device], worker.job_id is not None)
            age.add_metric([worker.id, worker.device], (datetime.now(UTC) - worker.heartbeat_at).total_seconds())
        yield from (busy, age)


def create_registry(catalogue: Catalogue, worker_timeout: float) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(ServiceState(catalogue, worker_timeout))
    ProcessCollector(registry=registry)
    return registry


class RequestMetrics:
    """Labels are taken from the routes, so no client can add one."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._open = Gauge("scorefield_http_open_requests", "Requests and streams in progress", registry=registry)
        self._seconds = Histogram(
            "scorefield_http_response_seconds",
            "Until a response begins",
            ["method", "route", "status"],
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()

        async def send_timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
                route = getattr(scope.get("route"), "path", "other")
                self._seconds.labels(method, route, message["status"]).observe(time.perf_counter() - started)
            await send(message)

        with self._open.track_inprogress():
            return await self._app(scope, receive, send_timed)
