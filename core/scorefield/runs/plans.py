"""What a plan of several runs has, and what it needs from whoever carries it out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from scorefield.analysis.estimates import estimate
from scorefield.ensemble import Batch, Ensemble
from scorefield.runs.kinds import Step
from scorefield.specs.base import Spec
from scorefield.specs.results import Estimate, Progress
from scorefield.specs.settings import Seeded

OnBatch = Callable[[Batch], None]
Settings = TypeVar("Settings", bound=Seeded)
Result = TypeVar("Result", bound=Spec)


class Host(ABC):
    """Carries out steps, and keeps their products: a user's own process, or a worker of the service."""

    @abstractmethod
    def product(self, step: Step, on_batch: OnBatch | None = None) -> Any:
        """A step's model, ensemble or estimate, which is made now unless it has been already.

        `on_batch` gets every batch of an ensemble that has no file. Otherwise it may get none.
        """

    @abstractmethod
    def report(self, progress: Progress) -> None:
        """Tell the user of work that belongs to no step."""

    def estimate(self, step: Step, ensemble: Ensemble) -> Estimate:
        """The estimate from a step's ensemble, which a host may have stored."""
        return estimate(ensemble)


class Plan(ABC, Generic[Settings, Result]):
    """Turns the products of its steps, which its `Kind` lists, into one result."""

    result_files: ClassVar[tuple[str, ...]]
    """The files that its folder holds beside those of the steps. The first is the result as JSON."""

    def __init__(self, settings: Settings, steps: list[Step]) -> None:
        self.settings, self.steps = settings, steps

    @abstractmethod
    def conclude(self, host: Host) -> Result:
        """Ask the host for the products, in the order of the steps, and give the result."""

    @abstractmethod
    def illustrate(self, result: Result, host: Host) -> Iterator[bytes]:
        """The content of each of the other `result_files`, once every step has its file."""

    @classmethod
    @abstractmethod
    def continuing(cls, settings: Settings, earlier: Path) -> Settings:
        """The settings with which to go on in a folder whose result is the file `earlier`.

        Raises an `InputError` if going on would replace that result with one that does not contain it.
        """
