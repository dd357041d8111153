"""Which Action computes a theory. A family that is not listed gets the general one."""

import torch

from scorefield.actions.base import Action
from scorefield.actions.phi4 import Phi4Action
from scorefield.theories.base import LatticeTheory
from scorefield.theories.phi4 import Theory

ACTIONS: dict[type[LatticeTheory], type[Action]] = {Theory: Phi4Action}


def action_of(theory: LatticeTheory, device: torch.device) -> Action:
    return ACTIONS.get(type(theory), Action)(theory, device)
