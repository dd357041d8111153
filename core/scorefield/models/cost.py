"""What training and drawing cost on two cores of an ordinary processor.

Plans that rest on these figures, and not on a clock, are the same in every run and on every machine.
"""

import math

from scorefield.models.levels import level_count
from scorefield.specs.recipe import Variable

_OF_THE_AUXILIARY_FIELD = 2
"""Its flow is wider, and takes more steps."""
_OF_A_RING = 3
"""Its coarse levels shrink slowly, and its flow is stiff."""
_SITES_IN_CACHE = 64**2
"""A site of a larger lattice costs more, as log V."""


def update_seconds(shape: tuple[int, ...], variable: Variable | None) -> float:
    """One update of polishing."""
    return 3e-3 + 2e-3 * level_count(shape) + 2e-5 * _effort(shape, variable)


def draw_seconds(shape: tuple[int, ...], variable: Variable | None) -> float:
    """One draw by the flow, with its measurements and its share of their analysis."""
    return 1e-5 + 2e-7 * _effort(shape, variable)


def _effort(shape: tuple[int, ...], variable: Variable | None) -> float:
    of_variable = _OF_THE_AUXILIARY_FIELD if variable == "auxiliary" else 1
    of_size = max(1, math.log(math.prod(shape), _SITES_IN_CACHE))
    return math.prod(shape) * of_size * of_variable * (_OF_A_RING if len(shape) == 1 else 1)
