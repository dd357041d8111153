"""The Kernel interface."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Kernel(Generic[Arguments, Result]):
    """One function with several implementations. Callers call it, and never choose among them.

    Decorate the reference with `@Kernel`: plain torch, right for all arguments. A back end says which arguments it
    serves, and on those it must give the reference's results up to rounding, and draw the same random numbers.
    `tests/core/test_kernels.py` holds every back end of every kernel to that.
    """

    def __init__(self, reference: Callable[Arguments, Result]) -> None:
        self.reference = reference
        self.back_ends: list[tuple[Callable[..., object], Callable[Arguments, Result]]] = []
        update_wrapper(self, reference)

    def back_end(
        self, serves: Callable[..., object]
    ) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
        """Add the decorated function, for the arguments on which `serves` is true. Earlier back ends go first."""

        def add(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
            self.back_ends.append((serves, function))
            return function

        return add

    def __call__(self, *arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        chosen = next((each for serves, each in self.back_ends if serves(*arguments, **named)), self.reference)
        return chosen(*arguments, **named)
