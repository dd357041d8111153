"""Which Action computes a theory. A family that is not listed gets the general one."""

from collections.abc import Callable
from typing import Any

import torch

from scorefield.actions.base import Action
from scorefield.actions.ising import IsingAction
from scorefield.actions.phi4 import Phi4Action
from scorefield.theories.base import LatticeTheory
from scorefield.theories.phi4 import Theory


def _of_phi4(theory: Theory, device: torch.device) -> Action:
    return (IsingAction if theory.is_discrete else Phi4Action)(theory, device)


ACTIONS: dict[type[LatticeTheory], Callable[[Any, torch.device], Action]] = {Theory: _of_phi4}


def action_of(theory: LatticeTheory, device: torch.device) -> Action:
    return ACTIONS.get(type(theory), Action)(theory, device)
