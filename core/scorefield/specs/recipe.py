"""How a model is trained: independent choices, and the presets that make them all."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from scorefield.errors import InputError
from scorefield.specs.base import NOT_BOOLEAN
from scorefield.specs.parts import Objective

Preset = Literal["default", "paper"]
Network = Literal["spectral", "unet"]
Variable = Literal["field", "auxiliary"]
Target = Literal["cvsi", "tsi", "iw-cvsi", "iw-tsi", "d-cvsi", "d-tsi", "d-dsi"]
_UpdatesOfEachRung = Annotated[
    tuple[Annotated[int, Field(ge=1, le=10**8), NOT_BOOLEAN], ...],
    Field(min_length=1, max_length=64),
    BeforeValidator(lambda given: given.split(",") if isinstance(given, str) and "," in given else given),
]

SCORE_UPDATES = 600
_PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "network": "unet",
        "schedule": "mixed",
        "times": "uniform",
        "blend": "scalar",
        "buffer": "sde",
        "fit_prior": False,
        "sigma_min": 0.01,
        "time_margin": 0.01,
        "updates_per_round": 40,
    }
}
_NETWORKS: dict[str, dict[str, Any]] = {"unet": {"channels": 16, "buffer": "sde", "fit_prior": False}}
_POLISHED = ("default", "spectral", "cvsi")
"""Any other method is chosen to see how it does by itself."""


def _count(most: int) -> Any:
    return Field(ge=1, le=most)


class Recipe(Objective):
    """What is not given comes from the preset, the network, the target or the defaults here, in that order."""

    preset: Preset = "default"
    """`paper` is the method of arXiv:2610.18863. Any choice that is given overrides the preset's."""
    network: Network = "spectral"
    """The score network. `unet` is the paper's."""
    target: Target = "cvsi"
    """What the score is fitted to. `iw-` targets are importance-weighted, and `d-` targets train on an ensemble."""
    variable: Variable | None = None
    """What the model draws: φ, or the `auxiliary` field, which the default method takes at strong coupling."""
    blend: Literal["modes", "scalar"] = "modes"
    """CVSI's coefficient: the best for each mode, or the paper's single one (Eq. 9 and 11)."""
    clip: StrictBool = False
    """Whether each score identity is clipped before blending (Eq. 14)."""
    buffer: Literal["flow", "sde"] = "flow"
    """Whether each round draws by the probability flow or by the reverse SDE."""
    sde_steps: Annotated[int, _count(4096), NOT_BOOLEAN] = 128
    """Steps of that SDE."""
    fit_prior: StrictBool = True
    """Whether the zero mode's prior is fitted to the flow's weights."""
    polish: StrictBool = True
    """Whether the flow is then fitted to its own weights; by default only with the default network and target."""
    score_updates: Annotated[int, Field(ge=2, le=10**8, multiple_of=2), NOT_BOOLEAN] = SCORE_UPDATES
    """Updates of score matching, after which polishing takes over. Left at its default, it may end sooner."""
    ladder_updates: Annotated[int, Field(ge=0, le=10**8), NOT_BOOLEAN] | _UpdatesOfEachRung | None = None
    """Updates on the lattice of half the extents, and up to 8 times as many on smaller ones; 0 for none. Or those of
    each smaller lattice, from the smallest. By default they suit the budget."""
    channels: Annotated[int, _count(256), NOT_BOOLEAN] = 6
    """Width of the network."""
    sigma_min: Annotated[float, Field(ge=1e-4, le=1), NOT_BOOLEAN] | None = None
    """The least noise; by default a tenth of the narrowest mode."""
    sigma_max: Annotated[float, Field(gt=1, le=1e6), NOT_BOOLEAN] | None = None
    """The most noise; by default several times the widest mode."""
    updates_per_round: Annotated[int, _count(10**6), NOT_BOOLEAN] = 50
    """The paper's E."""
    buffer_size: Annotated[int, Field(ge=16, le=2**16), NOT_BOOLEAN] | None = None
    """The paper's N_gen; by default fewer on larger lattices."""
    batch_size: Annotated[int, Field(ge=16, le=2**16, multiple_of=16), NOT_BOOLEAN] | None = None
    """Noised fields in each update; by default fewer on larger lattices."""
    candidates: Annotated[int, _count(2**16), NOT_BOOLEAN] = 64
    """The K of an `iw-` target."""
    learning_rate: Annotated[float, Field(gt=0, le=1), NOT_BOOLEAN] | None = None
    """The peak rate of score matching; by default 0.004, or half of that for a UNet on up to 16 sites."""
    averaging: Annotated[float, Field(gt=0, le=1), NOT_BOOLEAN] = 0.03
    """Share of each update in the moving average of the weights, which is what draws and is kept: 1 − α_EMA."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        chosen = _PRESETS.get(str(given.get("preset")), {}) | given
        # Eq. 14 is for the blend: a lone identity, clipped, is far from the score. But at high noise even the best
        # candidate of an `iw-` target has an enormous gradient.
        target = str(chosen.get("target", "cvsi"))
        clip = target.startswith("iw-") or (chosen.get("preset") == "paper" and target.endswith("cvsi"))
        polish = (chosen.get("preset", "default"), chosen.get("network", "spectral"), target) == _POLISHED
        return {"clip": clip, "polish": polish} | _NETWORKS.get(str(chosen.get("network")), {}) | chosen

    @model_validator(mode="after")
    def _check_polish(self) -> Self:
        if self.polish and self.network != "spectral":
            raise ValueError("polishing needs the spectral network, whose divergence has a closed form")
        return self

    def check_ensemble(self, given: bool) -> None:
        if given != self.target.startswith("d-"):
            raise InputError(
                f"the target {self.target} is data-free, and would ignore the ensemble: use d-cvsi, d-tsi or d-dsi"
                if given
                else f"the target {self.target} trains on an ensemble: give one, such as `hmc` makes"
            )
