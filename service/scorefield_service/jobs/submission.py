"""Writing a new job into the catalogue, with an entry for all that it will make."""

from typing import Any

import sqlalchemy as sa

from scorefield.files.ensemble_file import file_size
from scorefield.runs.kinds import KINDS, Step
from scorefield.theories.base import LatticeTheory
from scorefield_service.jobs.admission import check_size
from scorefield_service.jobs.dispatch import SHORT_SECONDS
from scorefield_service.schemas import ID_FIELDS, SPECS, JobSpec, Products
from scorefield_service.settings import Settings
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.rows import new_id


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
        """The ensemble that is being finished exists both in segments and as a file."""
        sizes = [file_size(entry["theory"], entry["samples"]) for entry in self._ensembles]
        return sum(sizes) + max(sizes, default=0)

    def add(self, job_id: str, spec: JobSpec, theory_of_input: LatticeTheory | None, **columns: Any) -> Products:
        """Add a job, with more `columns` for its row, and give the ids of what it will make."""
        kind = KINDS.get(spec.kind)
        steps = kind.steps(spec.settings, theory_of_input) if kind else []
        if kind and kind.spreads:
            products = Products(job_ids=self._add_as_jobs(job_id, steps))
        else:
            products = self._add_entries(job_id, steps)
            columns["disk_bytes"] = sum(file_size(step.theory, step.samples) for step in steps)
            columns["seconds"] = SHORT_SECONDS if products.model_id else 0  # no training is a short job
        self._jobs.append({"id": job_id, "spec": spec, "products": products} | columns)
        return products

    def _add_entries(self, job_id: str, steps: list[Step]) -> Products:
        model_id, ensemble_ids = None, {}
        for step in steps:
            check_size(self._settings, step.theory, 0 if step.is_open_ended else step.samples)
            step.theory.check_resolvable()
            entry = {"id": (entry_id := new_id()), "job_id": job_id, "theory": step.theory}
            if step.kind.makes == "model":
                self._models.append(entry)
                model_id = entry_id
            elif step.kind.makes == "ensemble":
                self._ensembles.append(
                    entry | {"method": step.kind.method, "samples": 0 if step.is_open_ended else step.samples}
                )
                ensemble_ids[step.name] = entry_id
        if len(ensemble_ids) > 1:
            return Products(model_id=model_id, ensemble_ids=ensemble_ids)
        return Products(model_id=model_id, ensemble_id=next(iter(ensemble_ids.values()), None))

    def _add_as_jobs(self, scan_id: str, steps: list[Step]) -> list[str]:
        """Give each step a job of its own, and return the ids of those that make an ensemble."""
        job_ids, model_ids = {step: new_id() for step in steps}, dict[Step, str | None]()
        for step, job_id in job_ids.items():
            source = {ID_FIELDS[name][0]: model_ids[each] for name, each in step.sources.items()}
            spec = step.settings.part(SPECS[step.kind.name], kind=step.kind.name, **source)
            source_id = next(iter(source.values()), None)
            model_ids[step] = self.add(job_id, spec, step.theory, scan_id=scan_id, source_id=source_id).model_id
        return [job_id for step, job_id in job_ids.items() if step.samples]

    def write(self, connection: sa.Connection) -> None:
        for rows, new in (
            (self._catalogue.jobs, self._jobs),
            (self._catalogue.models.rows, self._models),
            (self._catalogue.ensembles.rows, self._ensembles),
        ):
            for values in new:
                rows.insert(connection, **values)
