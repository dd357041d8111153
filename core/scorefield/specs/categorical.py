"""The choices of a categorical diffusion."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator

from scorefield.specs.base import NOT_BOOLEAN, Spec

TokenSchedule = Literal["linear", "cosine", "sigmoid", "log-snr"]
TokenTimes = Literal["uniform", "importance"]
Rate = Annotated[float, Field(ge=1e-6, le=100), NOT_BOOLEAN]


class CategoricalSettings(Spec):
    """Multinomial noise, which replaces each token by a uniform draw with probability 1 − ᾱ(t)."""

    classes: Annotated[int, Field(ge=2, le=2**20), NOT_BOOLEAN]
    schedule: TokenSchedule = "linear"
    rates: tuple[Rate, Rate] | None = None
    """The rate of replacement at t = 0 and 1, in a linear or sigmoid schedule; by default 0.1 and 20."""
    times: TokenTimes = "uniform"
    """`importance` draws training times in proportion to the rate, and weighs the loss to keep its mean."""
    allow_prior_mismatch: StrictBool = False
    """Accept a schedule that ends far from uniform tokens, although that biases every draw."""

    @model_validator(mode="after")
    def _check_rates(self) -> Self:
        if self.rates and self.schedule not in ("linear", "sigmoid"):
            raise ValueError(f"the {self.schedule} schedule would ignore rates: they are for linear and sigmoid")
        return self
