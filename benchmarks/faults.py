"""Kill, freeze and restart a real service at random while it runs mixed jobs, and compare it with the library."""

import itertools
import os
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer

import scorefield
from benchmarks.processes import Command, ScratchDatabase, wait_until
from scorefield.ensemble import Records
from scorefield_service.client import Client, ServiceError
from scorefield_service.schemas import Job

THEORY = scorefield.Theory(shape=(6, 6), kappa=0.2705, lambda_=0.022)
UPDATES, DRAWS, CHAINED, THINNING, STUDIED = 400, 30_000, 2000, 25, 3000
ERROR = 0.1
SIZES, KAPPA = (4, 6), (0.266, 0.27)
SEEDS = (1, 2)
WORKER_TIMEOUT = 4


class Cluster:
    """One API process and two workers, and what can go wrong with them."""

    def __init__(self, folder: Path, database: ScratchDatabase | None, chance: random.Random) -> None:
        self._folder, self._database, self._chance = folder, database, chance
        self.started: list[Command] = []
        self._thawing: dict[Command, threading.Timer] = {}
        self._api = self._start("serve", "--workers", 0, "--port", 0)
        self.client = Client(self._api.url, patience=120)
        self._workers = {name: self._start("worker", "--id", name) for name in ("first", "second")}

    def close(self) -> None:
        for timer in self._thawing.values():
            timer.cancel()
        for command in self.started:
            command.kill()

    @property
    def faults(self) -> dict[str, Callable[[], None]]:
        faults = {
            "worker killed and restarted": lambda: self._replace_worker(signal.SIGKILL, same_id=True),
            "worker killed for good": lambda: self._replace_worker(signal.SIGKILL, same_id=False),
            "worker stopped by SIGTERM": lambda: self._replace_worker(signal.SIGTERM, same_id=True),
            "worker frozen past its timeout": lambda: self._freeze(self._workers[self._victim()], 3 * WORKER_TIMEOUT),
            "worker frozen briefly": lambda: self._freeze(self._workers[self._victim()], 2),
            "API killed and restarted": self._replace_api,
            "API frozen": lambda: self._freeze(self._api, 2),
            "job cancelled and resumed": self._cancel_and_resume,
        }
        return faults | ({"database cut off": self._cut_database} if self._database else {})

    def settle(self) -> None:
        """Let the frozen wake, and restart a worker, which cleans up as it starts."""
        for timer in self._thawing.values():
            timer.join()
        self._workers["last"] = self._start("worker", "--id", "last")

    def _start(self, *arguments: object) -> Command:
        log, url = self._folder / f"{len(self.started)}-{arguments[0]}.log", self._database and self._database.url
        settings = {"data_dir": self._folder / "data", "database_url": url, "worker_timeout": WORKER_TIMEOUT}
        self.started.append(Command(log, *arguments, device="cpu", **settings))
        return self.started[-1]

    def _victim(self) -> str:
        """A worker in the middle of a job, if one comes to be within a few seconds."""
        deadline = time.monotonic() + 15
        while True:
            listed = {(worker.id, worker.process): worker for worker in self.client.workers()}
            names = [
                name
                for name, command in self._workers.items()
                if (worker := listed.get((name, command.process.pid)))
                and not self._is_frozen(command)
                and (worker.job_id or time.monotonic() > deadline)
            ]
            if names:
                time.sleep(self._chance.uniform(0, 1))
                return self._chance.choice(names)
            if dead := [command for command in self._workers.values() if command.process.poll() is not None]:
                raise RuntimeError(f"a worker has died by itself:\n{dead[0].log.read_text()}")
            time.sleep(0.2)

    def _replace_worker(self, how: signal.Signals, same_id: bool) -> None:
        old = self._workers.pop(name := self._victim())
        old.process.send_signal(how)
        if old.process.wait(60) and how == signal.SIGTERM:
            raise RuntimeError(f"a worker did not stop cleanly:\n{old.log.read_text()}")
        name = name if same_id else f"worker-{len(self.started)}"
        self._workers[name] = self._start("worker", "--id", name)

    def _replace_api(self) -> None:
        self._api.kill()
        self._api = self._start("serve", "--workers", 0, "--port", self._api.url.rpartition(":")[2])
        self._api.expect("Serving at")

    def _is_frozen(self, command: Command) -> bool:
        return command in self._thawing and self._thawing[command].is_alive()

    def _freeze(self, command: Command, seconds: float) -> None:
        command.process.send_signal(signal.SIGSTOP)
        self._thawing[command] = threading.Timer(seconds, command.process.send_signal, [signal.SIGCONT])
        self._thawing[command].start()

    def _cancel_and_resume(self) -> None:
        """Only jobs that no other waits for, since those would rightly fail."""
        self._victim()
        for job in self.client.jobs(status="running").items:
            if job.kind in ("sample", "chain", "study", "free_energy", "scan"):
                with suppress(ServiceError):  # it has just succeeded
                    self.client.cancel(job.id)
                    time.sleep(self._chance.uniform(0, 1.5))
                    self.client.resume(job.id)

    def _cut_database(self) -> None:
        for worker in self._workers.values():
            worker.workers()  # one that is still starting would exit, for its supervisor to start it again
        if self._database:
            with self._database.outage():
                time.sleep(self._chance.uniform(0.5, 1.5 * WORKER_TIMEOUT))


def submit_round(client: Client, seed: int) -> list[Job]:
    """One job of each kind, four of which wait for others."""
    given = {"theory": THEORY, "seed": seed}
    train = client.submit({"kind": "train", "updates": UPDATES, **given})
    hmc = client.submit({"kind": "hmc", "samples": CHAINED, "thinning": THINNING, **given})
    return [
        train,
        hmc,
        client.submit({"kind": "sample", "model_id": train.model_id, "samples": DRAWS, "seed": seed}),
        client.submit({"kind": "chain", "model_id": train.model_id, "samples": CHAINED, "seed": seed}),
        client.submit({"kind": "scan", "sizes": SIZES, "kappa": KAPPA, "lambda": THEORY.lambda_, "seed": seed}),
        client.submit({"kind": "estimate", "ensemble_id": hmc.ensemble_id, "seed": seed}),
        client.submit({"kind": "study", "updates": UPDATES // 2, "samples": STUDIED, **given}),
        client.submit({"kind": "free_energy", "error": ERROR, **given}),
    ]


def read_stream(url: str, ensemble_id: str) -> Records:
    batches: list[Records] = []
    with Client(url, patience=120) as client:
        while True:
            try:
                batches.extend(client.batches(ensemble_id, offset=sum(map(len, batches))))
                return np.concatenate(batches)
            except ServiceError as error:
                if "was cancelled" not in str(error):
                    raise
                time.sleep(0.5)


@cache
def undisturbed(folder: Path, seed: int) -> dict[str, tuple[Any, list[Path]]]:
    """The library's result for each kind of job in a round, and its files: the model first, then ensembles."""
    folder, given = folder / f"expected-{seed}", {"seed": seed, "device": "cpu"}
    model = scorefield.train(THEORY, updates=UPDATES, out=folder / "model", **given)
    draws = scorefield.sample(model, DRAWS, seed=seed, out=folder / "draws")
    chains = scorefield.run_hmc(THEORY, CHAINED, thinning=THINNING, out=folder / "chains", **given)
    chain = scorefield.run_chain(model, CHAINED, seed=seed, out=folder / "chain")
    study = scorefield.run_study(THEORY, STUDIED, updates=UPDATES // 2, out=folder, **given)
    return {
        "train": (model.training, [folder / "model"]),
        "sample": (scorefield.estimate(draws), [folder / "draws"]),
        "hmc": (scorefield.estimate(chains), [folder / "chains"]),
        "chain": (scorefield.estimate(chain), [folder / "chain"]),
        "scan": (scorefield.run_scan(SIZES, KAPPA, THEORY.lambda_, **given), []),
        "estimate": (scorefield.estimate(chains), []),
        "free_energy": (scorefield.free_energy(THEORY, ERROR, **given), []),
        "study": (study, [folder / name for name in ("model.safetensors", "diffusion.h5", "hmc.h5")]),
    }


def without_times(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: without_times(part) for name, part in value.items() if not name.endswith("seconds")}


def differences(client: Client, job: Job, streams: dict[str, Future[Records]], folder: Path) -> list[str]:
    if job.result is None:
        return [f"{job.status}: {job.error}"]
    result, files = undisturbed(folder, job.spec.seed)[job.kind]
    same = {"result": without_times(job.result.model_dump()) == without_times(result.model_dump())}
    copy = folder / "download"
    if job.model_id:
        client.download_model(job.model_id, copy, overwrite=True)
        got, wanted = (scorefield.load_model(path, "cpu").diffusion.state_dict() for path in (copy, files[0]))
        same["weights"] = all(torch.equal(got[name], wanted[name]) for name in wanted)
    for ensemble_id, file in zip(job.all_ensemble_ids, files[bool(job.model_id) :], strict=True):
        client.download_ensemble(ensemble_id, copy, overwrite=True)
        expected = scorefield.read_configurations(file)
        same[f"file of {ensemble_id}"] = np.array_equal(scorefield.read_configurations(copy), expected)
        same[f"stream of {ensemble_id}"] = np.array_equal(streams[ensemble_id].result(), expected)
    return [f"its {name} differs" for name, equal in same.items() if not equal]


def run_faults(folder: Path, count: int, seed: int, database: ScratchDatabase | None) -> tuple[str, list[str]]:
    """A summary, and all that went wrong. Each kind of fault comes once in a shuffled round."""
    chance, seeds = random.Random(seed), itertools.cycle(SEEDS)
    jobs: list[Job] = []
    streams: dict[str, Future[Records]] = {}
    with ExitStack() as stack:
        readers = stack.enter_context(ThreadPoolExecutor(64))
        cluster = Cluster(folder, database, chance)
        stack.callback(cluster.close)
        client, faults = cluster.client, cluster.faults
        names = [name for _ in range(count) for name in chance.sample(list(faults), len(faults))][:count]
        for name in names:
            if not client.jobs(status="queued").total:
                jobs += (new := submit_round(client, next(seeds)))
                for ensemble_id in (each for job in new for each in job.all_ensemble_ids):
                    streams[ensemble_id] = readers.submit(read_stream, client.url, ensemble_id)
            time.sleep(chance.uniform(0, 1.5))
            faults[name]()

        jobs = [client.wait(job.id, timeout=600) for job in jobs]
        cluster.settle()
        wrong = [f"{job.kind} {job.id}: {what}" for job in jobs for what in differences(client, job, streams, folder)]
        if not wrong:
            wait_until(lambda: not list(folder.glob("data/*/*/unfinished")), "the checkpoints to be removed")
        logs = "".join(command.log.read_text() for command in cluster.started)
    wrong += [line for line in logs.splitlines() if "Traceback" in line]
    lines = [f"{times} × {name}" for name, times in Counter(names).items()]
    lines.append(f"{len(jobs)} jobs went on {logs.count('Job continued')} times, with {len(streams)} streams open")
    return "\n".join(lines), wrong


def main(
    faults: int = 66,
    seed: int = 1,
    postgres: Annotated[str | None, typer.Option(help="URL of a server on which to create a database.")] = None,
) -> None:
    """Exit with 1 if a job is lost, or a result, file or stream differs in any bit from the library's."""
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = stack.enter_context(ScratchDatabase(postgres)) if postgres else None
        summary, wrong = run_faults(folder, faults, seed, database)
    print(summary)
    if wrong:
        raise SystemExit("\n".join(wrong))
    print("No job was lost, and no result changed.")


if __name__ == "__main__":
    typer.run(main)
