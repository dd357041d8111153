"""How fast a real service streams, starts a job, answers under load and lists jobs. Prints a Markdown table."""

import asyncio
import http.client
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple

import httpx
import numpy as np
import psutil
import typer

import scorefield
from benchmarks.processes import Command, ScratchDatabase, wait_until
from scorefield.files.ensemble_file import write_ensemble
from scorefield_service.client import Client

THEORY = scorefield.Theory(shape=(16, 16), kappa=0.2705, lambda_=0.022)
GIGABYTE_OF_SAMPLES = 1_000_000
REPEATS = 5


class Figure(NamedTuple):
    measure: str
    value: str
    goal: str
    met: bool


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def upload_gigabyte(client: Client, path: Path) -> str:
    """A thousand real configurations, repeated."""
    batches: list[scorefield.Batch] = []
    ensemble = scorefield.run_hmc(THEORY, 1000, seed=1, device="cpu", on_batch=batches.append)
    fields, copies = np.concatenate([batch.fields for batch in batches]), GIGABYTE_OF_SAMPLES // 1000
    with write_ensemble(path, THEORY, GIGABYTE_OF_SAMPLES, overwrite=False) as file:
        for _ in range(copies):
            file.append(fields)
        file.finish(ensemble.header, np.tile(ensemble.summary, copies))
    return client.upload_ensemble(path).id


def bytes_per_second(url: str, headers: dict[str, str], path: str) -> float:
    """Read into one buffer, so that the reader is not what is measured."""
    buffer, started = bytearray(2**20), time.perf_counter()
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return sum(iter(lambda: response.readinto(buffer), 0)) / (time.perf_counter() - started)


def streaming(server: Command, ensemble_id: str) -> Iterator[Figure]:
    process, url, path = psutil.Process(server.process.pid), server.url, f"/v1/ensembles/{ensemble_id}/"
    headers = server.headers
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as pool:
        pairs = pool.submit(
            lambda: [
                [bytes_per_second(url, headers, path + name) for name in ("configurations", "file")]
                for _ in range(REPEATS)
            ]
        )
        while not pairs.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    stream, static = np.median(pairs.result(), axis=0) / 1e6
    value = f"{stream / static:.2f} ({stream:,.0f} and {static:,.0f} MB/s)"
    yield Figure("Speed of a stored 1 GB stream over that of its static file", value, "≥ 0.5", stream >= static / 2)
    yield Figure(
        "Growth of the API's memory meanwhile", f"{(peak - before) / 1e6:.0f} MB", "< 100 MB", peak - before < 1e8
    )


def first_configuration(client: Client) -> Iterator[Figure]:
    model_id = client.wait(client.submit({"kind": "train", "theory": THEORY, "seed": 1}).id).model_id
    times = []
    for seed in range(REPEATS):
        started = time.perf_counter()
        job = client.submit({"kind": "sample", "model_id": model_id, "seed": seed})
        next(client.batches(job.ensemble_id))
        times.append(time.perf_counter() - started)
        client.cancel(job.id)
        time.sleep(2)
    value = f"{statistics.median(times):.2f} s, at worst {max(times):.2f} s"
    yield Figure("From submission to the first of 10,000 draws at 16²", value, "< 1 s", max(times) < 1)


def read_streams(url: str, authorization: str, paths: list[str]) -> None:
    """Keep reading all at once, until killed."""

    async def read(path: str) -> None:
        host, _, port = url.removeprefix("http://").partition(":")
        reader, writer = await asyncio.open_connection(host, port, limit=2**20)
        writer.write(f"GET {path} HTTP/1.1\r\nHost: {host}\r\nAuthorization: {authorization}\r\n\r\n".encode())
        while await reader.read(2**20):
            pass

    async def read_all() -> None:
        await asyncio.gather(*map(read, paths))

    asyncio.run(read_all())


def status_under_load(client: Client, plain: httpx.Client, ensemble_id: str) -> Iterator[Figure]:
    training = client.submit({"kind": "train", "theory": THEORY, "max_seconds": 3600})
    held = client.submit({"kind": "sample", "model_id": training.model_id})
    wait_until(lambda: client.job(training.id).progress)
    stored, coming = (f"/v1/ensembles/{each}/configurations" for each in (ensemble_id, held.ensemble_id))
    loads = {
        "no streams": [],
        "100 streams that wait": [coming] * 100,
        "100 `npy` streams read at full speed": [stored] * 100,
        "100 `ndjson` streams read at full speed": [f"{stored}?format=ndjson"] * 100,
    }
    for name, paths in loads.items():
        arguments = (client.url, plain.headers["Authorization"], paths)
        readers = multiprocessing.get_context("spawn").Process(target=read_streams, args=arguments)
        readers.start()
        opened = f"scorefield_http_open_requests {len(paths) + 1}.0"
        wait_until(lambda opened=opened: opened in plain.get("/metrics").text, "the streams to open")
        time.sleep(3)
        times = [seconds(lambda: client.job(training.id)) for _ in range(200)]
        readers.kill()
        median, slow = 1000 * np.percentile(times, [50, 99])
        value = f"{median:.0f} ms, 99% within {slow:.0f} ms"
        yield Figure(f"A job's status, beside a training and {name}", value, "99% < 500 ms", slow < 500)
    for job in (held, training):
        client.cancel(job.id)


def job_list(client: Client, plain: httpx.Client) -> Iterator[Figure]:
    times = []
    for length in (1000, 10_000):
        for _ in range(length - client.jobs().total):
            client.submit({"kind": "hmc", "theory": THEORY, "samples": 10})
        times.append(1000 * statistics.median(seconds(lambda: plain.get("/v1/jobs")) for _ in range(200)))
    value = f"{times[1] / times[0]:.2f} ({times[1]:.1f} and {times[0]:.1f} ms)"
    yield Figure("Time of the job list at 10,000 jobs over that at 1,000", value, "≤ 2", times[1] <= 2 * times[0])


def measure(folder: Path, database_url: str | None, device: str | None) -> Iterator[Figure]:
    @contextmanager
    def serve(workers: int) -> Iterator[tuple[Command, Client]]:
        settings = {"data_dir": folder / "data", "database_url": database_url, "device": device}
        server = Command(folder / "log", "serve", "--port", 0, "--workers", workers, **settings)
        try:
            server.workers(workers)
            with Client(server.url) as client:
                yield server, client
        finally:
            server.interrupt()

    with serve(workers=0) as (_, client):
        ensemble_id = upload_gigabyte(client, folder / "gigabyte.h5")
    with serve(workers=1) as (server, client):
        yield from streaming(server, ensemble_id)
        yield from first_configuration(client)
        yield from status_under_load(client, server.client(), ensemble_id)
    with serve(workers=0) as (server, client):
        yield from job_list(client, server.client())


def main(
    postgres: Annotated[str | None, typer.Option(help="URL of a server on which to create a database.")] = None,
    device: str | None = None,
) -> None:
    """Exit with 1 if a figure misses its goal."""
    print("| Measure | Result | Goal |\n| --- | --- | --- |")
    missed = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database_url = stack.enter_context(ScratchDatabase(postgres)).url if postgres else None
        for figure in measure(folder, database_url, device):
            print(f"| {figure.measure} | {figure.value} | {figure.goal} |", flush=True)
            missed += [] if figure.met else [f"Missed: {figure.measure}"]
    if missed:
        raise SystemExit("\n".join(missed))


if __name__ == "__main__":
    typer.run(main)
