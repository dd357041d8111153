"""Writing a new job into the catalogue, with an entry for all that it will make."""

from typing import Any

import sqlalchemy as sa

from scorefield.files.ensemble_file import file_size
from scorefield.physics.vacuum import check_resolvable
from scorefield.specs.records import Method
from scorefield.specs.theory import Theory
from scorefield_service.jobs.admission import check_size
from scorefield_service.jobs.dispatch import SHORT_SECONDS
from scorefield_service.schemas import AnySpec, HmcSpec, Products, SampleSpec, ScanSpec, Trains, TrainSpec
from scorefield_service.settings import Settings
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.rows import new_id

_ENSEMBLES: dict[str, tuple[Method, ...]] = {
    "study": ("diffusion", "hmc"),
    "sample": ("diffusion",),
    "hmc": ("hmc",),
    "chain": ("metropolis",),
}


class Submission:
    """A job, or a scan with the jobs of its runs. None has a turn yet."""

    def __init__(self, catalogue: Catalogue, settings: Settings) -> None:
        self._catalogue, self._settings = catalogue, settings
        self._jobs: list[dict[str, Any]] = []
        self._models: list[dict[str, Any]] = []
        self._ensembles: list[dict[str, Any]] = []

    def __len__(self) -> int:
        return len(self._jobs)

    @property
    def needed_bytes(self) -> int:
        """The ensemble that is being finished exists both in parts and as a file."""
        sizes = [file_size(entry["theory"], entry["samples"]) for entry in self._ensembles]
        return sum(sizes) + max(sizes, default=0)

    def add(self, job_id: str, spec: AnySpec, theory: Theory, **columns: Any) -> Products:
        samples, model_id = getattr(spec, "samples", 0), new_id() if isinstance(spec, Trains) else None
        check_size(self._settings, theory, samples)
        check_resolvable(theory)
        ensembles = {method: new_id() for method in _ENSEMBLES.get(spec.kind, ())}
        if len(ensembles) > 1:
            products = Products(model_id=model_id, ensemble_ids=ensembles)
        else:
            products = Products(model_id=model_id, ensemble_id=next(iter(ensembles.values()), None))
        costs = {
            "disk_bytes": len(ensembles) * file_size(theory, samples),
            "seconds": SHORT_SECONDS if model_id else 0,  # no training is a short job
        }
        self._jobs.append({"id": job_id, "spec": spec, "products": products} | costs | columns)
        owner = {"job_id": job_id, "theory": theory}
        if model_id:
            self._models.append(owner | {"id": model_id})
        self._ensembles += [
            owner | {"id": each, "method": method, "samples": samples} for method, each in ensembles.items()
        ]
        return products

    def add_scan(self, scan_id: str, spec: ScanSpec, **columns: Any) -> None:
        runs = {new_id(): run for run in spec.runs}
        for job_id, run in runs.items():
            if run.method == "hmc":
                chains = HmcSpec(kind="hmc", theory=run.theory, samples=spec.samples, seed=run.seed)
                self.add(job_id, chains, run.theory, scan_id=scan_id)
            else:
                length = spec.model_dump(include={"updates", "max_seconds"})
                training = TrainSpec(kind="train", theory=run.theory, seed=run.seed, **length)
                model_id = self.add(new_id(), training, run.theory, scan_id=scan_id).model_id
                draws = SampleSpec(kind="sample", model_id=model_id, samples=spec.samples, seed=run.seed)
                self.add(job_id, draws, run.theory, scan_id=scan_id, source_id=model_id)
        self._jobs.append({"id": scan_id, "spec": spec, "products": Products(job_ids=list(runs))} | columns)

    def write(self, connection: sa.Connection) -> None:
        for rows, new in (
            (self._catalogue.jobs, self._jobs),
            (self._catalogue.models.rows, self._models),
            (self._catalogue.ensembles.rows, self._ensembles),
        ):
            for values in new:
                rows.insert(connection, **values)
