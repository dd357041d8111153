"""The choices that any continuous diffusion has, and which of them go together."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from scorefield.specs.base import NOT_BOOLEAN, Spec

ScheduleName = Literal["mixed", "edm", "ve", "vp", "cosine"]
Times = Literal["uniform", "log-snr", "log-normal", "log-normal-sigma"]
Prediction = Literal["x0", "epsilon", "v"]
PreconditioningName = Literal["score", "edm"]
Mode = Literal["ode", "sde"]
Solver = Literal["euler", "heun", "ddim", "adams-bashforth", "rk4", "adams-moulton", "ancestral"]
Grid = Literal["uniform", "karras", "log", "shifted-log", "linear-log"]
Eta = Annotated[float, Field(ge=0, le=1), NOT_BOOLEAN]

DEFAULT_SCHEDULE: ScheduleName = "vp"
_ONLY_MODE: dict[Solver | None, Mode] = {"rk4": "ode", "adams-moulton": "ode", "ancestral": "sde"}
_MODE_IN_WORDS = {"ode": "the ODE (flow weights)", "sde": "the SDE (path weights)"}


class Objective(Spec):
    """At which noise a denoiser is trained, and how its error counts."""

    schedule: ScheduleName = DEFAULT_SCHEDULE
    """How noise and scale depend on time, for uniform times and for the solver. `mixed` is the paper's."""
    times: Times = "log-snr"
    """How training times are drawn: uniformly in t or in log-SNR, or log-normally in t or in σ."""
    log_normal_mean: Annotated[float, Field(ge=-10, le=10), NOT_BOOLEAN] | None = None
    """The mean of the logarithm, for log-normal times; by default −1.2."""
    log_normal_width: Annotated[float, Field(gt=0, le=10), NOT_BOOLEAN] | None = None
    """The standard deviation of that logarithm; by default 1.2."""
    time_margin: Annotated[float, Field(ge=0, le=0.25), NOT_BOOLEAN] = 0
    """The share of those times that is left out at each end."""
    prediction: Prediction = "epsilon"
    """The quantity whose squared error is the loss. All three are read from the same denoiser."""
    weighting: Literal["none", "edm"] = "none"
    """`edm` weighs that error by 1/c_out² or its match, which gives every prediction the same loss."""
    preconditioning: PreconditioningName = "score"
    """Whether the network's output has the scale of a score, or EDM's."""

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        if self.times == "log-normal" and self.schedule != "edm":
            raise ValueError(
                f"log-normal times draw t as if it were σ, which it is not in the {self.schedule} schedule: "
                "use log-normal-sigma, or the edm schedule"
            )
        if (self.log_normal_mean, self.log_normal_width) != (None, None) and not self.times.startswith("log-normal"):
            raise ValueError(f"{self.times} times would ignore log_normal_mean and log_normal_width")
        return self


class Scheme(Spec):
    """How noise is turned into draws. What is absent or None is the winner of the benchmark's `lattice` phase."""

    mode: Mode = "ode"
    solver: Solver = "adams-moulton"
    schedule: ScheduleName = DEFAULT_SCHEDULE
    grid: Grid = "linear-log"
    eta: Eta | None = None
    """DDIM's share of fresh noise: 0 in the ODE, and by default 1 in the SDE."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_mode(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {name: value for name, value in given.items() if value is not None}
        if stochastic := given.get("mode") == "sde":
            given = {"solver": "ancestral"} | given
        elif given.get("schedule", DEFAULT_SCHEDULE) != DEFAULT_SCHEDULE:
            given = {"grid": "shifted-log"} | given
        return {"eta": float(stochastic)} | given if given.get("solver") == "ddim" else given

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.eta is not None and self.solver != "ddim":
            raise ValueError("eta is DDIM's share of fresh noise: choose the solver ddim, or leave eta out")
        if (needed := mode_needed(self.solver, self.eta) or self.mode) != self.mode:
            solver = self.solver if self.eta is None else f"ddim with eta = {self.eta:g}"
            raise ValueError(f"{solver} solves {_MODE_IN_WORDS[needed]}, and not {_MODE_IN_WORDS[self.mode]}")
        return self


def mode_needed(solver: Solver | None, eta: float | None) -> Mode | None:
    """The one mode that this solver has, if it has not both."""
    return _ONLY_MODE.get(solver) or (None if eta is None else "sde" if eta else "ode")
