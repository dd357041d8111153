"""A client of the HTTP service, which rides out restarts and broken connections.

with Client("http://127.0.0.1:8000") as client:
    job = client.submit({"kind": "hmc", "theory": {"shape": [8, 8], "kappa": 0.2705, "lambda": 0.022}})
    for batch in client.batches(job.ensemble_id):
        print(batch["field"].mean())
    print(client.wait(job.id).result)
"""

import ipaddress
import math
import secrets
import string
import time
import uuid
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote, urlencode

import httpx
import numpy as np
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from scorefield.ensemble import Records, configuration_dtype
from scorefield.errors import InputError, ScorefieldError
from scorefield.files.atomic import FilePath, atomic_path
from scorefield.specs.results import Estimate, OnProgress
from scorefield.theories.base import LatticeTheory
from scorefield_service import own_token
from scorefield_service.schemas import EnsembleEntry, Job, JobSpec, ModelEntry, Page, Problem, Status, WorkerEntry
from scorefield_service.settings import ClientSettings

_SECONDS_BETWEEN_TRIES = 0.5
_TEMPORARY = (502, 503, 504)

Answer = TypeVar("Answer", bound=BaseModel)


class ServiceError(ScorefieldError):
    """The service has refused a request, and this is its reason."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail

    def __str__(self) -> str:
        return self.detail


class UnavailableError(ScorefieldError):
    """The service has not answered for longer than the client's patience."""


class Client:
    """A connection to one service. `url` and `token` default to `SCOREFIELD_URL` and `SCOREFIELD_API_TOKEN`.

    With neither token, the client gets into a `scorefield serve` that its user has started on this machine.
    While the service cannot be reached or answers 503, each call keeps trying for `patience` seconds, and then
    raises `UnavailableError`. A refusal raises `ServiceError`, with its `status` and `detail`.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *, patience: float = 60) -> None:
        settings = ClientSettings.with_options(url=url, api_token=token)
        self.url, self.patience = str(settings.url).rstrip("/"), patience
        headers = {"Authorization": f"Bearer {settings.api_token.get_secret_value()}"} if settings.api_token else {}
        is_local = _is_loopback(httpx.URL(self.url).host)
        self._http = httpx.Client(
            base_url=self.url,
            headers=headers,
            auth=_FoundToken(settings.data_dir) if is_local and not settings.api_token else None,
            timeout=httpx.Timeout(60, connect=5),
            # A cluster's web proxy cannot reach this machine's loopback.
            mounts={f"all://{settings.url.host}": None} if is_local else None,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(self, spec: JobSpec | Mapping[str, Any], *, idempotency_key: str | None = None) -> Job:
        """Queue a job, exactly once however often the request has to be repeated."""
        key = quote(idempotency_key or str(uuid.uuid4()), safe=string.punctuation)
        headers = {"Idempotency-Key": key, "Content-Type": "application/json"}
        given = dict(spec) if isinstance(spec, Mapping) else spec.model_dump(exclude_unset=True)
        body = to_json(given, inf_nan_mode="strings", fallback=lambda numbers: numbers.tolist())  # from NumPy
        return self._ask(Job, "POST", "/v1/jobs", content=body, headers=headers)

    def job(self, job_id: str) -> Job:
        """The job as it stands now."""
        return self._ask(Job, "GET", _path("jobs", job_id))

    def jobs(self, *, status: Status | None = None, offset: int = 0, limit: int = 100) -> Page[Job]:
        """A page of the jobs, the newest first, and only those of `status` if it is given."""
        query = {"offset": offset, "limit": limit} | ({"status": status} if status else {})
        return self._ask(Page[Job], "GET", "/v1/jobs", params=query)

    def wait(self, job_id: str, *, on_progress: OnProgress | None = None, timeout: float = math.inf) -> Job:
        """The job once it has ended, whatever its status, or `TimeoutError` after `timeout` seconds."""
        deadline, shown = time.monotonic() + timeout, None
        while True:
            wait = max(0.0, min(0.5 if on_progress else 30, deadline - time.monotonic()))
            job = self._ask(Job, "GET", _path("jobs", job_id), params={"wait": f"{wait:.3f}"})
            if on_progress and job.progress and job.progress != shown:
                on_progress(shown := job.progress)
            if job.ended:
                return job
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {job_id} is still {job.status} after {timeout} s")

    def cancel(self, job_id: str) -> Job:
        """Stop a queued or running job, and keep its checkpoint."""
        return self._ask(Job, "POST", _path("jobs", job_id) + "/cancel")

    def resume(self, job_id: str) -> Job:
        """Queue a cancelled or failed job again. It goes on from its checkpoint."""
        return self._ask(Job, "POST", _path("jobs", job_id) + "/resume")

    def workers(self) -> list[WorkerEntry]:
        """The worker processes that the service knows of."""
        return self._ask(Page[WorkerEntry], "GET", "/v1/workers").items

    def model(self, model_id: str) -> ModelEntry:
        """A model's entry in the catalogue."""
        return self._ask(ModelEntry, "GET", _path("models", model_id))

    def ensemble(self, ensemble_id: str) -> EnsembleEntry:
        """An ensemble's entry in the catalogue."""
        return self._ask(EnsembleEntry, "GET", _path("ensembles", ensemble_id))

    def observables(self, ensemble_id: str) -> Estimate:
        """The estimate that a worker has stored with an ensemble. Until there is one, the status is 409."""
        return self._ask(Estimate, "GET", _path("ensembles", ensemble_id) + "/observables")

    def batches(self, ensemble_id: str, *, offset: int = 0, limit: int | None = None) -> Iterator[Records]:
        """Arrays of records with `field`, `log_weight` and `chain`, as they are made: each once, and in order."""
        entry, stop = self.ensemble(ensemble_id), math.inf if limit is None else offset + limit
        while not entry.samples:  # a job with `until` has yet to find its size
            end = int(min(stop, entry.available))
            yield from self._batches(
                entry, min(offset, end), end
            )  # which, even if empty, is refused if the job has failed
            if (offset := max(offset, end)) >= stop:
                return
            time.sleep(_SECONDS_BETWEEN_TRIES)
            entry = self.ensemble(ensemble_id)
        yield from self._batches(entry, offset, int(min(stop, entry.samples)))

    def _batches(self, entry: EnsembleEntry, offset: int, stop: int) -> Iterator[Records]:
        dtype, path = configuration_dtype(entry.theory.field_shape), _path("ensembles", entry.id) + "/configurations"
        tries = _Tries(self)
        while True:
            with (
                tries.attempt(),
                self._open("GET", path, params={"offset": offset, "limit": max(0, stop - offset)}) as answer,
            ):
                tries.reset()
                for records in _records(answer, dtype):
                    offset += len(records)
                    yield records
                    tries.reset()
                return

    def download_model(self, model_id: str, path: FilePath, *, overwrite: bool = False) -> None:
        """Save a finished model at `path`. An existing file is refused, unless it may be overwritten."""
        self._download(_path("models", model_id) + "/file", path, overwrite)

    def download_ensemble(self, ensemble_id: str, path: FilePath, *, overwrite: bool = False) -> None:
        """Save a finished ensemble at `path`. An existing file is refused, unless it may be overwritten."""
        self._download(_path("ensembles", ensemble_id) + "/file", path, overwrite)

    def export_ensemble(
        self,
        ensemble_id: str,
        path: FilePath,
        format: Literal["csv", "pyerrors"],
        *,
        reweight_to: float | None = None,
        overwrite: bool = False,
    ) -> None:
        """Save each configuration's measurements as CSV, or the observables as a `.json.gz` for pyerrors."""
        query = {"format": format} | ({} if reweight_to is None else {"reweight_to": reweight_to})
        self._download(f"{_path('ensembles', ensemble_id)}/export?{urlencode(query)}", path, overwrite)

    def upload_model(self, path: FilePath) -> ModelEntry:
        """Add a model file to the catalogue, and give its entry."""
        return self._parse(ModelEntry, self._upload("/v1/models", Path(path)))

    def upload_ensemble(
        self, path: FilePath, theory: LatticeTheory | None = None, **layout: str | int
    ) -> EnsembleEntry:
        """Add an ensemble to the catalogue. Another program's file needs its theory, as in `import_ensemble`."""
        query = ({"theory": theory.model_dump_json(), "field": theory.own_field} if theory else {}) | layout
        return self._parse(EnsembleEntry, self._upload(f"/v1/ensembles?{urlencode(query)}", Path(path)))

    def delete_model(self, model_id: str) -> None:
        """Delete a model, unless a job still needs it. Ensembles drawn from it stay."""
        self._request("DELETE", _path("models", model_id))

    def delete_ensemble(self, ensemble_id: str) -> None:
        """Delete an ensemble, unless a job still needs it."""
        self._request("DELETE", _path("ensembles", ensemble_id))

    def _download(self, url: str, path: FilePath, overwrite: bool) -> None:
        tries = _Tries(self)
        with atomic_path(path, overwrite) as partial, partial.open("wb") as file:
            while True:
                rest = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
                with tries.attempt(), self._open("GET", url, headers=rest) as answer:
                    if answer.status_code != 206:  # a server may answer a range with the whole
                        file.truncate(file.seek(0))
                    for chunk in answer.iter_bytes():
                        file.write(chunk)
                        tries.reset()
                    return

    def _upload(self, shelf_path: str, path: Path) -> httpx.Response:
        """Tried only once, since a repeat could store the file twice. The answer comes after every byte is checked."""
        once = _Tries(self, patience=0).attempt()
        with path.open("rb") as file, once, self._open("POST", shelf_path, content=file, timeout=None) as answer:
            answer.read()
        return answer

    def _ask(self, expected: type[Answer], method: str, path: str, **options: Any) -> Answer:
        return self._parse(expected, self._request(method, path, **options))

    def _parse(self, expected: type[Answer], answer: httpx.Response) -> Answer:
        try:
            return expected.model_validate_json(answer.content, extra="ignore")  # a later release may say more
        except ValidationError as error:
            raise ServiceError(answer.status_code, self._stranger(answer)) from error

    def _stranger(self, answer: httpx.Response) -> str:
        return f"{self.url} does not answer as a scorefield service would (status {answer.status_code})"

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        tries = _Tries(self)
        while True:
            with tries.attempt(), self._open(method, path, **options) as answer:
                answer.read()
                return answer

    @contextmanager
    def _open(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        with self._http.stream(method, path, **options) as answer:
            if not answer.is_success:
                answer.read()
                raise ServiceError(answer.status_code, self._parse(Problem, answer).detail)
            yield answer


class _FoundToken(httpx.Auth):
    """Challenges the server before every request, since another may have taken its port. See `own_token`."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response]:
        challenge = secrets.token_hex()
        headers = {own_token.CHALLENGE_HEADER: challenge}
        answer = yield httpx.Request(
            "GET", request.url.join("/healthz"), headers=headers, extensions=request.extensions
        )
        if own_token.PROOF_HEADER in answer.headers:
            with suppress(OSError):  # the connection has broken, as the request will find
                request.headers.update(self._authorization(challenge, answer))
        yield request

    def _authorization(self, challenge: str, answer: httpx.Response) -> dict[str, str]:
        address = answer.extensions["network_stream"].get_extra_info("server_addr")[:2]
        proof, start = (answer.headers.get(name, "") for name in (own_token.PROOF_HEADER, own_token.START_HEADER))
        for token in own_token.find_tokens(self._data_dir, address):
            if secrets.compare_digest(proof.encode(), own_token.proof(token, challenge, address).encode()):
                return {"Authorization": f"Bearer {own_token.key(token, start)}"}
        return {}


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _Tries:
    """Swallows temporary failures until they have lasted for the patience with no `reset` between."""

    def __init__(self, client: Client, patience: float | None = None) -> None:
        self._url, self._patience = client.url, client.patience if patience is None else patience
        self.reset()

    def reset(self) -> None:
        self._failing_since: float | None = None

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except (httpx.TransportError, ServiceError) as error:
            if isinstance(error, ServiceError) and error.status not in _TEMPORARY:
                raise
            self._failing_since = self._failing_since or time.monotonic()
            if time.monotonic() - self._failing_since >= self._patience:
                raise UnavailableError(f"the service at {self._url} is not available: {error}") from error
            time.sleep(_SECONDS_BETWEEN_TRIES)


def _path(shelf: str, entry_id: str) -> str:
    if not (entry_id or "").strip("."):
        raise InputError(f"{entry_id!r} is not an id")
    return f"/v1/{shelf}/{quote(entry_id, safe='')}"


def _records(answer: httpx.Response, dtype: np.dtype[np.void]) -> Generator[Records]:
    """The whole records of an `npy` stream as they arrive. Its header is one line of text after 10 bytes."""
    waiting, in_header = bytearray(), True
    for chunk in answer.iter_bytes():
        waiting += chunk
        if in_header and (end := waiting.find(b"\n", 10)) >= 0:
            del waiting[: end + 1]
            in_header = False
        if not in_header and (size := len(waiting) - len(waiting) % dtype.itemsize):
            yield np.frombuffer(waiting[:size], dtype)
            del waiting[:size]
