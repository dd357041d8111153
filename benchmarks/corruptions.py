"""Damage ensemble files at random, and give each to `scorefield estimate` and to a real service as an upload."""

import multiprocessing
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import httpx
import numpy as np
import psutil
import typer

import scorefield
from benchmarks.processes import Command
from scorefield_service.cli.main import BAD_INPUT
from scorefield_service.cli.main import main as command

STORED = Path(__file__).parents[1] / "tests" / "stored"
KINDS = {
    "A bit of the structure": 35,
    "A bit of the heap": 30,
    "A bit of the data": 10,
    "A run overwritten": 15,
    "Cut short": 10,
}
"""With their shares in percent."""
LONGEST_RUN = 4096
PATIENCE = 60
"""Seconds after which a command or a request counts as hung."""
_IMPORTED = [
    "scorefield_service.cli.main",
    "scorefield.files.importing",
    "arviz_stats.base",
    "pyerrors",
    "benchmarks.processes",
]
REFUSED, RIGHT, WRONG = "refused", "right", "wrong"
Answer = tuple[object, ...] | str
"""All the numbers that a file gave, or `REFUSED`, or what went wrong."""


class Original:
    """A sound file, and where its parts lie."""

    def __init__(self, path: Path) -> None:
        self.path, self.content = path, path.read_bytes()
        is_data, chunks = np.zeros(len(self.content), bool), []
        with h5py.File(path) as file:
            file.visititems(lambda _, item: item.id.chunk_iter(chunks.append) if hasattr(item, "chunks") else None)
        for chunk in chunks:
            is_data[chunk.byte_offset : chunk.byte_offset + chunk.size] = True
        # Most of the rest is zeros that pad a block, and so are left out but for those next to something.
        used = np.convolve(np.frombuffer(self.content, np.uint8) != 0, np.ones(16), "same").astype(bool) & ~is_data
        heap = self.content.find(b"GCOL")
        in_heap = np.isin(np.arange(len(used)), np.arange(heap, heap + 4096))
        parts = (used & ~in_heap, used & in_heap, is_data)
        self._places = dict(zip(KINDS, map(np.flatnonzero, parts), strict=False))

    def damaged(self, kind: str, chance: random.Random) -> bytes:
        content = bytearray(self.content)
        place = chance.choice(self._places.get(kind, chance.choice(list(self._places.values()))))
        if kind == "Cut short":
            del content[place:]
        elif kind == "A run overwritten":
            length = min(round(LONGEST_RUN ** chance.random()), len(content) - place)
            content[place : place + length] = chance.choice([bytes(length), b"\xff" * length, chance.randbytes(length)])
        else:
            content[place] ^= 1 << chance.randrange(8)
        return bytes(content)


def originals(folder: Path) -> list[Original]:
    """The stored ensembles, and new ones of each kind. The first of those has several chunks of fields."""
    model = scorefield.load_model(STORED / "polished-v3.safetensors", "cpu")
    theory = scorefield.Theory(shape=(16, 16), kappa=0.25, lambda_=0.022)
    scorefield.run_hmc(theory, 600, seed=1, device="cpu", out=folder / "hmc.h5")
    scorefield.sample(model, 500, seed=1, out=folder / "draws.h5")
    np.save(folder / "fields.npy", scorefield.read_configurations(folder / "hmc.h5", 0, 100)["field"])
    scorefield.import_ensemble(folder / "fields.npy", theory, chains=1, out=folder / "imported.h5")
    return [Original(path) for each in (STORED, folder) for path in sorted(each.glob("*.h5"))]


class Estimator:
    """The command, forked from a process that has imported it already."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._context = folder, multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(_IMPORTED)

    def __call__(self, content: bytes) -> Answer:
        file, table, printed, errors = (self._folder / name for name in ("given", "table.csv", "printed", "errors"))
        file.write_bytes(content)
        table.unlink(missing_ok=True)
        arguments = ["estimate", str(file), "--json", "--csv", str(table)]
        process = self._context.Process(target=_run_command, args=(arguments, printed, errors))
        process.start()
        process.join(PATIENCE)
        process.kill()
        process.join()
        if process.exitcode == BAD_INPUT and errors.read_text().startswith(f"Error: {file} "):
            return REFUSED
        if process.exitcode not in (0, 3):
            return f"exit status {process.exitcode}: {errors.read_text()}"
        return process.exitcode, printed.read_text(), table.read_text()


def _run_command(arguments: list[str], printed: Path, errors: Path) -> None:
    sys.argv[1:], sys.stdout, sys.stderr = arguments, printed.open("w"), errors.open("w")
    command()


class Uploader:
    """A real `scorefield serve`, whose list of jobs another thread asks for all the while."""

    def __init__(self, server: Command) -> None:
        self._server, self._client = server, server.client()
        self._client.timeout = PATIENCE
        self.waits: list[float] = []
        self.memory: list[int] = []
        self.unanswered: list[str] = []

    def __call__(self, content: bytes) -> Answer:
        response = self._client.post("/v1/ensembles", content=content)
        if response.status_code == 422 and response.json()["detail"].startswith("the uploaded file "):
            return REFUSED
        if response.status_code != 201:
            return f"status {response.status_code}: {response.text}"
        entry, url = response.json(), response.headers["Location"]
        bodies = [self._client.get(f"{url}/{part}").raise_for_status().content for part in ("configurations", "export")]
        self._client.delete(url).raise_for_status()
        return entry["theory"], entry["method"], entry["samples"], *bodies

    @contextmanager
    def watched(self) -> Iterator[None]:
        def watch() -> None:
            with self._server.client() as client:
                while not done.wait(0.1):
                    started = time.perf_counter()
                    try:
                        client.get("/v1/jobs", timeout=PATIENCE).raise_for_status()
                    except httpx.HTTPError as error:
                        self.unanswered.append(f"the API did not answer: {error!r}")
                    self.waits.append(time.perf_counter() - started)
                    self.memory.append(psutil.Process(self._server.process.pid).memory_info().rss)

        done, thread = threading.Event(), threading.Thread(target=watch)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self._client.close()


@dataclass
class Tally:
    """What became of the corruptions."""

    outcomes: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """By kind, way in and outcome."""
    seconds: dict[str, list[float]] = field(default_factory=lambda: {"command": [], "upload": []})
    wrong: list[str] = field(default_factory=list)


def run_corruptions(folder: Path, count: int, seed: int) -> tuple[str, list[str]]:
    """A report in Markdown, and all that went wrong."""
    files, tally = originals(folder), Tally()
    with ExitStack() as stack:
        server = Command(folder / "log", "serve", "--workers", 0, "--port", 0, data_dir=folder / "data")
        stack.callback(server.kill)
        ways = {"command": Estimator(folder), "upload": (uploader := Uploader(server))}
        truths = {(way, file): give(file.content) for way, give in ways.items() for file in files}
        tally.wrong += [f"sound {file.path.name}: {each}" for (_, file), each in truths.items() if type(each) is str]
        stack.enter_context(uploader.watched())
        for number in range(count):
            chance, file = random.Random(f"{seed} {number}"), files[number % len(files)]
            (kind,) = chance.choices(list(KINDS), list(KINDS.values()))
            content = file.damaged(kind, chance)
            for way, give in ways.items():
                started = time.perf_counter()
                answer = give(content)
                tally.seconds[way].append(time.perf_counter() - started)
                outcome = REFUSED if answer == REFUSED else RIGHT if answer == truths[way, file] else WRONG
                tally.outcomes[kind, way, outcome] += 1
                if outcome == WRONG:
                    cause = answer if isinstance(answer, str) else "other numbers"
                    tally.wrong.append(f"corruption {number}, of {file.path.name}, by {way}: {cause}")
    logged = [line for line in server.log.read_text().splitlines() if "Traceback" in line]
    return _report(tally, uploader, len(files)), tally.wrong + uploader.unanswered + logged


def _report(tally: Tally, uploader: Uploader, files: int) -> str:
    columns = [(way, outcome) for way in tally.seconds for outcome in (REFUSED, RIGHT, WRONG)]
    rows = [["Damage", *(f"{way.capitalize()}: {outcome}" for way, outcome in columns)], ["---"] * (1 + len(columns))]
    rows += [[kind, *(str(tally.outcomes[kind, *column]) for column in columns)] for kind in KINDS]
    lines = [*(f"| {' | '.join(row)} |" for row in rows), "", f"From {files} sound files."]
    for name, seconds in (tally.seconds | {"list of jobs meanwhile": uploader.waits}).items():
        lines.append(f"The {name}: median {np.median(seconds):.3f} s, at worst {max(seconds):.3f} s.")
    lines.append(f"The API's memory: {uploader.memory[0] / 1e6:.0f} MB, at most {max(uploader.memory) / 1e6:.0f} MB.")
    return "\n".join(lines)


def main(corruptions: int = 1000, seed: int = 1) -> None:
    """Exit with 1 if a file is neither refused nor read rightly, or if the API stops answering."""
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        report, wrong = run_corruptions(Path(folder), corruptions, seed)
    print(report)
    if wrong:
        raise SystemExit("\n".join(wrong))


if __name__ == "__main__":
    typer.run(main)
