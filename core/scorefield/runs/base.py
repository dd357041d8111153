"""The Run interface."""

from collections.abc import Iterable
from typing import Protocol, TypeVar, runtime_checkable

from scorefield.ensemble import Batch
from scorefield.runtime import State
from scorefield.specs.records import EnsembleHeader
from scorefield.specs.results import Progress
from scorefield.theories.base import LatticeTheory

Product_co = TypeVar("Product_co", covariant=True)


class Run(Protocol[Product_co]):
    """Long work in short steps. The driver calls `advance` until `done`, and then `finish`.

    A run touches no file and reports to no one. Between any two steps it can be replaced by a new one with the same
    settings and inputs that is given its `state`, and on the same machine that changes no bit of what follows.
    """

    @property
    def done(self) -> bool: ...

    @property
    def progress(self) -> Progress: ...

    def advance(self) -> Batch | None:
        """Take one step, and give the configurations that it has finished, if any."""

    def state(self) -> State:
        """All that is needed to go on, but for the configurations already given. It is valid until the next step."""

    def restore(self, state: State) -> None:
        """Go on from a `state`, whose tensors are on this run's device. It is called before any step."""

    def finish(self) -> Product_co:
        """The product: a model, an estimate, or the header of an ensemble."""


@runtime_checkable
class SamplerRun(Run[EnsembleHeader], Protocol):
    """A run whose batches add up to an ensemble. It has exactly `samples` configurations, as that stands at the end."""

    @property
    def theory(self) -> LatticeTheory: ...

    @property
    def samples(self) -> int: ...


@runtime_checkable
class OpenEndedRun(SamplerRun, Protocol):
    """A run that looks at its own configurations to decide how many it needs."""

    def recall(self, batches: Iterable[Batch]) -> None:
        """After `restore`, take in the configurations that were given before."""
