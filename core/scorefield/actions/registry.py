"""Which Action computes a theory. A family that is not listed gets the general one."""

from collections.abc import Callable
from typing import Any

import torch

from scorefield.actions.auxiliary import Auxiliary, suits_auxiliary_field
from scorefield.actions.base import Action
from scorefield.actions.custom.action import CustomAction
from scorefield.actions.ising import IsingAction
from scorefield.actions.phi4 import Phi4Action
from scorefield.actions.symmetrised import Symmetrised
from scorefield.actions.vectors import Oriented, UnitVectorAction, VectorAction
from scorefield.errors import InputError
from scorefield.specs.recipe import Variable
from scorefield.theories.base import LatticeTheory
from scorefield.theories.custom import StatedAction
from scorefield.theories.phi4 import Theory


def _of_phi4(theory: Theory, device: torch.device) -> Action:
    if theory.has_vectors:
        return (UnitVectorAction if theory.is_constrained else VectorAction)(theory, device)
    return (IsingAction if theory.is_constrained else Phi4Action)(theory, device)


ACTIONS: dict[type[LatticeTheory], Callable[[Any, torch.device], Action]] = {
    Theory: _of_phi4,
    StatedAction: CustomAction,
}


def action_of(theory: LatticeTheory, device: torch.device) -> Action:
    return next((make for family, make in ACTIONS.items() if isinstance(theory, family)), Action)(theory, device)


def best_variable(theory: LatticeTheory) -> Variable:
    """The one that a flow learns best."""
    return "auxiliary" if isinstance(theory, Theory) and suits_auxiliary_field(theory) else "field"


def learned_action(theory: LatticeTheory, device: torch.device, variable: Variable) -> Action:
    """The action that a model learns: that of the variable, in its symmetric form."""
    if variable == "field":
        if theory.is_constrained:
            raise InputError(
                "no flow ends at spins of ±1 or of length 1: leave the variable to be chosen, or give auxiliary"
            )
        action = action_of(theory, device).straightened()
    elif isinstance(theory, Theory):
        action = Auxiliary(theory, device)
    else:
        raise InputError(f"{theory} has no auxiliary field: leave the variable to be chosen")
    return action if theory.is_symmetric else (Oriented if theory.has_vectors else Symmetrised)(action)
