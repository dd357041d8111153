"""Thermodynamic integration, as a Run: f(g) = f(0) + ∫ df/dg along the theory's coupling g, with df/dg = ⟨∂S/∂g⟩/V.

The range is cut into panels, each with HMC at the seven nodes of a Lobatto–Kronrod rule. The panel with the largest
error is halved if that error is the quadrature's, and otherwise measured again with more samples.
"""

import math
import time

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured

from scorefield.actions.base import VARIATES
from scorefield.analysis.quadrature import NODES, Panel, integration_estimate, measure_node, total_error
from scorefield.ensemble import Ensemble, summary_dtype
from scorefield.runtime import State, derive_seed
from scorefield.samplers.hmc.sampler import Hmc
from scorefield.samplers.markov import MarkovRun
from scorefield.specs.results import Estimate, Progress
from scorefield.specs.settings import FreeEnergySettings, HmcSettings

_FEWEST_SAMPLES, _MOST_SAMPLES = 2**11, 2**17
"""The samples at one node. Past the most, halving a panel is what adds samples."""
_MOST_CHAINS = 128
_SAMPLES_PER_CHAIN = 256
_MOST_PANELS = 64
_RETRIES = 2
"""How often a node that fails its checks is run afresh, with four times the samples. One of dozens may by chance."""


class Integration:
    """Each step is one trajectory at the next node that is still to be measured."""

    def __init__(self, settings: FreeEnergySettings, device: torch.device) -> None:
        self._settings, self._device = settings, device
        settings.theory.check_resolvable()
        self._start, end = settings.theory.uncoupled_free_energy(), settings.theory.coupling_value
        self._panels = [Panel(low=0, high=end, samples=_FEWEST_SAMPLES)] if end else []
        self._run: MarkovRun | None = None
        self._rows: list[torch.Tensor] = []
        """For the running node's configurations, the columns of the summary and then the control variates."""
        self._runs = self._retries = self._configurations = 0
        self._seconds = 0.0

    @property
    def done(self) -> bool:
        return all(panel.complete for panel in self._panels)

    def advance(self) -> None:
        started = time.perf_counter()
        run = self._run = self._run or self._start_run()
        if batch := run.advance():
            summary = torch.from_numpy(structured_to_unstructured(batch.summary, np.float64))
            variates = run.sampler.action.control_variates(run.sampler.modes[: len(batch)])
            self._rows.append(torch.cat([summary, variates.cpu()], 1))
            self._configurations += len(batch)
        if run.done:
            self._close_run(run)
        self._seconds += time.perf_counter() - started

    @property
    def progress(self) -> Progress:
        left = sum(panel.samples * (len(NODES) - len(panel.nodes)) for panel in self._panels)
        total = self._configurations - sum(map(len, self._rows)) + left
        return Progress(stage="integration", completed=self._configurations, total=max(total, self._configurations))

    def state(self) -> State:
        return {
            "panels": [panel.model_dump() for panel in self._panels],
            "run": self._run and self._run.state(),
            "rows": self._rows and [torch.cat(self._rows)],
            "counts": [self._runs, self._retries, self._configurations, self._seconds],
        }

    def restore(self, state: State) -> None:
        self._panels = [Panel.model_validate(panel) for panel in state["panels"]]
        self._rows = [rows.cpu() for rows in state["rows"]]
        self._runs, self._retries, self._configurations, self._seconds = state["counts"]
        if state["run"]:
            self._run = self._start_run()
            self._run.restore(state["run"])

    def finish(self) -> Estimate:
        return integration_estimate(self._settings, self._start, self._panels, self._seconds)

    @property
    def _open_panel(self) -> Panel:
        return next(panel for panel in self._panels if not panel.complete)

    def _start_run(self) -> MarkovRun:
        panel = self._open_panel
        samples = min(panel.samples * 4**self._retries, _MOST_SAMPLES)
        settings = HmcSettings(
            theory=self._settings.theory.at_coupling(panel.next_coupling),
            samples=samples,
            chains=max(
                4, min(panel.samples // _SAMPLES_PER_CHAIN, _MOST_CHAINS, 2**20 // self._settings.theory.field_size)
            ),
            seed=derive_seed(self._settings.seed, f"node {self._runs} of {self._settings.theory.model_dump_json()}"),
        )
        return MarkovRun(Hmc(settings, self._device), settings, "hmc")

    def _close_run(self, run: MarkovRun) -> None:
        summary, variates = np.split(torch.cat(self._rows).numpy(), [-VARIATES], axis=1)
        ensemble = Ensemble(run.finish(), unstructured_to_structured(summary, summary_dtype(run.theory)))
        node = measure_node(ensemble, variates)
        self._run, self._rows, self._runs = None, [], self._runs + 1
        if node.problems and self._retries < _RETRIES:
            self._retries += 1
            return
        self._open_panel.nodes.append(node)
        self._retries = 0
        if self.done:
            self._refine()

    def _refine(self) -> None:
        """Replace one panel, unless the error is small enough or can get no smaller."""
        error, wanted = total_error(self._panels), self._settings.error
        if error <= wanted or len(self._panels) >= _MOST_PANELS or any(panel.problems for panel in self._panels):
            return
        number, worst = max(enumerate(self._panels), key=lambda each: each[1].error)
        if worst.is_too_coarse or worst.samples >= _MOST_SAMPLES:
            self._panels[number : number + 1] = worst.halves()
        else:
            growth = min(16, max(4, math.ceil(2 * (error / wanted) ** 2)))
            self._panels[number] = worst.again(min(growth * worst.samples, _MOST_SAMPLES))
