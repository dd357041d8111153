"""A Markov chain whose proposals are a model's draws: independence Metropolis, in turn with HMC trajectories."""

from dataclasses import asdict
from functools import cached_property

import torch
from torch import Tensor

from scorefield.diffusion.flow import Flow
from scorefield.diffusion.model import Model
from scorefield.diffusion.step_control import Steps
from scorefield.ensemble import Batch
from scorefield.hmc.kernel import Chains
from scorefield.hmc.run import HmcRun
from scorefield.runtime import State, derive_seed
from scorefield.specs.records import EnsembleHeader, MetropolisRecord
from scorefield.specs.results import Progress
from scorefield.specs.settings import ChainSettings, HmcSettings


class MetropolisRun(HmcRun):
    """Each stored configuration follows one proposal φ′ ~ q, accepted with probability min(1, w′/w), w = e^(−S)/q.

    A chain sticks where q is far too small. Trajectories move it on from there, and the flow run backwards then gives
    its new w. Chains start from HMC's warm-up either way, so that they begin in the theory's tails as often as is due.
    """

    _BYTES_PER_SITE = 80

    def __init__(self, model: Model, settings: ChainSettings) -> None:
        seed = derive_seed(model.noise_seed(settings.seed), settings.model_dump_json(include={"hmc", "steps"}))
        hmc = HmcSettings(theory=model.theory, samples=settings.samples, chains=settings.chains, seed=seed)
        super().__init__(hmc, model.diffusion.variances.device)
        self._model, self._with_hmc, self._given_steps, self._seed = model, settings.hmc, settings.steps, settings.seed
        self._log_weights: Tensor | None = None
        """Of the chains' present configurations, unless trajectories have moved them."""
        self._proposals, self._proposals_accepted = 0, torch.zeros_like(self._accepted)

    @cached_property
    def _steps(self) -> Steps:
        return self._model.step_control.choose_reversible(self.samples, self._given_steps)

    @cached_property
    def _flow(self) -> Flow:
        return Flow(self._model.diffusion, self._steps.count)

    def state(self) -> State:
        proposals = [self._proposals, self._proposals_accepted, self._log_weights]
        return super().state() | {"proposals": proposals, "steps": asdict(self._steps)}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._proposals, self._proposals_accepted, self._log_weights = state["proposals"]
        self._steps = Steps(**state["steps"])

    @property
    def progress(self) -> Progress:
        progress = super().progress
        return progress.model_copy(update={"stage": "chain"}) if progress.stage == "hmc" else progress

    @property
    def header(self) -> EnsembleHeader:
        header = super().header
        record = MetropolisRecord(
            **header.sampler.model_dump(exclude={"method"}),
            hmc=self._with_hmc,
            proposal_acceptance=float(self._proposals_accepted) / self._proposals,
            steps=self._steps.count,
            log_density_mismatch=self._steps.bias,
            converged=self._steps.converged,
        )
        return header.model_copy(update={"sampler": record, "seed": self._seed})

    @property
    def _thinning(self) -> int:
        return super()._thinning if self._with_hmc else 1

    def _produce(self) -> Batch | None:
        if self._trajectories % self._thinning == 0:
            self._propose()
        if not self._with_hmc:
            return self._store()
        self._log_weights = None
        return super()._produce()

    def _propose(self) -> None:
        lattice, modes, old = self.action.lattice, self._chains.modes, self._log_weights
        if old is None:
            old = -self._chains.action - self._flow.log_density(lattice.transform(modes))
        fields, new = self._flow.weigh(torch.randn(modes.shape, generator=self._generator, device=modes.device))
        uniform = torch.rand(len(modes), generator=self._generator, device=modes.device, dtype=torch.float64)
        accepted = old.isfinite() & (uniform.log() < new - old)
        self._chains = Chains.at(self.action, torch.where(lattice.spread(accepted), lattice.transform(fields), modes))
        self._log_weights = torch.where(accepted, new, old)
        self._proposals += len(modes)
        self._proposals_accepted += accepted.sum()
