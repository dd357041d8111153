"""Independence Metropolis on any Proposal that has a density, in turn with HMC trajectories, as a MarkovSampler."""

import torch
from torch import Tensor

from scorefield.runtime import State, derive_seed, noise_from
from scorefield.samplers.hmc.sampler import Hmc
from scorefield.samplers.hmc.transition import Chains
from scorefield.samplers.proposal import Proposal
from scorefield.specs.records import MetropolisRecord
from scorefield.specs.settings import ChainSettings, HmcSettings

_BYTES_PER_SITE = 80


class Metropolis:
    """Each stored configuration follows one proposal φ′ ~ q, accepted with probability min(1, w′/w), w = e^(−S)/q.

    A chain sticks where q is far too small. Trajectories move it on from there, and the proposal's density then gives
    its new w. Chains start from HMC's warm-up either way, so that they begin in the theory's tails as often as is due.
    """

    def __init__(self, proposal: Proposal, settings: ChainSettings) -> None:
        seed = derive_seed(
            derive_seed(settings.seed, proposal.fingerprint), settings.model_dump_json(include={"hmc", "steps"})
        )
        chains = settings.part(HmcSettings, theory=proposal.theory, seed=seed, thinning=None if settings.hmc else 1)
        self._hmc, self._proposal = Hmc(chains, proposal.device, _BYTES_PER_SITE), proposal
        self.action, self._with_hmc = self._hmc.action, settings.hmc
        self._log_weights: Tensor | None = None
        """The weights of the chains' present configurations, unless trajectories have moved them."""
        self._proposed, self._accepted = 0, torch.zeros((), dtype=torch.float64, device=proposal.device)

    @property
    def modes(self) -> Tensor:
        return self._hmc.modes

    @property
    def chain_count(self) -> int:
        return self._hmc.chain_count

    @property
    def warm_up_steps(self) -> int | None:
        return self._hmc.warm_up_steps

    def step(self) -> bool:
        if self.warm_up_steps is None and self._hmc.is_between_samples:
            self._propose()
            if not self._with_hmc:
                return True
        self._log_weights = None
        return self._hmc.step()

    def record(self, seconds: float, warmup_seconds: float) -> MetropolisRecord:
        steps = self._proposal.steps
        return MetropolisRecord(
            **self._hmc.record(seconds, warmup_seconds).model_dump(exclude={"method"}),
            hmc=self._with_hmc,
            proposal_acceptance=float(self._accepted) / self._proposed,
            steps=steps.count,
            log_density_mismatch=steps.bias,
            converged=steps.converged,
        )

    def state(self) -> State:
        counts = [self._proposed, self._accepted, self._log_weights]
        return {"hmc": self._hmc.state(), "proposal": self._proposal.state(), "counts": counts}

    def restore(self, state: State) -> None:
        self._hmc.restore(state["hmc"])
        self._proposal.restore(state["proposal"])
        self._proposed, self._accepted, self._log_weights = state["counts"]

    def _propose(self) -> None:
        lattice, modes, generator = self.action.lattice, self._hmc.modes, self._hmc.generator
        noise = noise_from(generator, len(modes))
        if (old := self._log_weights) is None:
            old = self._proposal.log_weights(self.action.fields_of(modes), noise)
        fields, new = self._proposal.draw(noise)
        uniform = torch.rand(len(modes), generator=generator, device=modes.device, dtype=torch.float64)
        accepted = old.isfinite() & (uniform.log() < new - old)
        self._hmc.chains = Chains.at(
            self.action, torch.where(lattice.spread(accepted), lattice.transform(fields), modes)
        )
        self._log_weights = torch.where(accepted, new, old)
        self._proposed += len(modes)
        self._accepted += accepted.sum()
