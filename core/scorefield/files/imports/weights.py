"""Weights, log-weights and ln q. People's names for them overlap, so the numbers themselves are asked too."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scorefield.ensemble import Floats, Records
from scorefield.errors import InputError
from scorefield.files.imports.names import LOG_DENSITIES, plain
from scorefield.specs.records import WeightsKind

_NO_WEIGHT = -1e4
"""The log-weight, less the largest, that stands for a weight of zero. Its exponential is 0, and it is finite."""
_WIDEST = 3.0
"""Log-weights that spread further are of no use, so no one stores them as such."""
_CLEAR = 12.0
"""A difference in χ² of the two identities that decides, and the most that the winner may have."""
_BLOCKS = 32


@dataclass(frozen=True)
class StoredWeights:
    """One number for each configuration."""

    key: str
    source: str
    """What messages call their file."""
    values: Floats

    def __str__(self) -> str:
        return self.source if self.key == self.source else f"{self.key} in {self.source}"

    @property
    def named_kind(self) -> WeightsKind | None:
        name = plain(self.key.removesuffix(f".{self.key.rpartition('.')[2]}") if self.key == self.source else self.key)
        if LOG_DENSITIES.search(name):
            return "log_q"
        if "log" in name or name.startswith("ln"):
            return "log_weights"
        return "weights" if "weight" in name or name in ("w", "ws") else None

    def log_weights(self, kind: WeightsKind, rows: NDArray[np.intp], actions: Floats) -> Floats:
        """The log-weights of the configurations at `rows`, which have those actions."""
        values = self.values[rows]
        with np.errstate(divide="ignore", invalid="ignore"):
            logs: Floats = np.log(values) if kind == "weights" else -actions - values if kind == "log_q" else values
        if (invalid := np.flatnonzero(~(logs < np.inf))).size:
            raise InputError(f"{self} holds {values[invalid[0]]} for configuration {rows[invalid[0]]}: mend its weight")
        if logs.max() == -np.inf:
            raise InputError(f"{self} gives every configuration the weight zero: it may never have been filled")
        return np.maximum(logs, float(logs.max()) + _NO_WEIGHT)

    def find_kind(self, rows: NDArray[np.intp], summary: Records, volume: int) -> WeightsKind:
        """The name decides, unless the values speak clearly against it. If it says nothing, they are logarithms."""
        named, actions = self.named_kind or "log_weights", volume * summary["action_density"]
        if (likely := self._likely_kind(rows, summary, actions)) == named or "weights" in (named, likely):
            return likely
        # On a few sites, sound weights can be as wide as ln q, and then only the identities tell the two apart.
        finite = np.isfinite(self.values[rows])
        of_named, of_likely = (
            _misfit(self.log_weights(kind, rows[finite], actions[finite]), summary[finite]) for kind in (named, likely)
        )
        return named if of_named < _CLEAR < of_likely - of_named else likely

    def _likely_kind(self, rows: NDArray[np.intp], summary: Records, actions: Floats) -> WeightsKind:
        named, values = self.named_kind, self.values[rows]
        if np.isnan(values).any() or np.isposinf(values).any() or (finite := np.isfinite(values)).sum() < _BLOCKS:
            return named or "log_weights"
        stored = self.values[np.isfinite(self.values)]
        could_be_weights = bool(finite.all() and values.min() >= 0 and values.any())
        if could_be_weights and _is_normalised(stored):
            return "weights"
        # ln q follows −S, which is far wider than any useful log-weights.
        as_logs, as_log_q = (_spread(each[finite]) for each in (values, values + actions))
        if as_log_q < min(as_logs / 2, _WIDEST):
            return "log_q"
        if named == "log_q" and min(as_log_q / 2, _WIDEST) < as_logs < 10 * _spread(actions):
            return "log_q"
        if not could_be_weights:
            is_mostly_positive = finite.all() and np.mean(values < 0) < 0.02
            return "weights" if named == "weights" and (is_mostly_positive or not values.any()) else "log_weights"
        return self._weights_or_logs(rows, summary, actions)

    def _weights_or_logs(self, rows: NDArray[np.intp], summary: Records, actions: Floats) -> WeightsKind:
        """Decide whether values that are all positive are weights or their logarithms."""
        named, values = self.named_kind, self.values[rows]
        of_weights, is_named_a_log = self.log_weights("weights", rows, actions), named in ("log_weights", "log_q")
        if _spread(values) > _WIDEST:
            return "log_weights" if is_named_a_log and _misfit(of_weights, summary) > _CLEAR else "weights"
        misfits: dict[WeightsKind, float] = {
            "weights": _misfit(of_weights, summary),
            "log_weights": _misfit(values, summary),
        }
        best = min(misfits, key=misfits.__getitem__)
        if misfits[best] < _CLEAR < max(misfits.values()) - misfits[best]:
            return best
        if is_named_a_log or (named is None and _is_flat(values)):
            return "log_weights"
        makes_no_difference = np.std(values - of_weights) * math.sqrt(len(values)) < 0.3
        if makes_no_difference or values.mean() < 0.01 or (named and not _is_flat(values)):
            return "weights"
        raise InputError(
            f"{self} could hold weights or their logarithms, and neither its name nor its values, from "
            f"{values.min():.4g} to {values.max():.4g}, settle it: give the weights' kind, weights or log_weights"
        )


def put_on_one_scale(log_weights: Floats, groups: list[NDArray[np.intp]]) -> Floats:
    """Groups of rows that are normalised differently get the same mean weight. Others keep theirs, which is exact."""
    weights = [np.exp(log_weights[rows] - log_weights[rows].max()) for rows in groups]
    levels = np.array(
        [log_weights[rows].max() + math.log(each.mean()) for rows, each in zip(groups, weights, strict=True)]
    )
    noise = max(each.std() / each.mean() / math.sqrt(len(each)) for each in weights)
    if np.ptp(levels) <= 8 * noise:
        return log_weights
    scaled = log_weights.copy()
    for rows, level in zip(groups, levels, strict=True):
        scaled[rows] -= level
    return scaled


def _is_normalised(weights: Floats) -> bool:
    """Whether their sum, their largest or a mean of theirs is 1."""
    geometric_mean = math.exp(np.log(weights[weights > 0]).mean())
    scales = (weights.sum(), weights.max(), weights.mean(), geometric_mean)
    return any(math.isclose(scale, 1, rel_tol=1e-5) for scale in scales)


def _is_flat(values: Floats) -> bool:
    """Whether they lie close around a large mean, as −S − ln q does around ln Z, and as weights hardly ever do."""
    return bool(values.mean() > max(3, 20 * _spread(values)))


def _spread(values: Floats) -> float:
    """The standard deviation of a normal law with the same central 90%, which a few extreme values do not change."""
    return float(np.ptp(np.quantile(values, [0.05, 0.95])) / 3.29)


def _misfit(log_weights: Floats, summary: Records) -> float:
    """χ² of the two virials against their exact mean of 1, with errors from blocks of consecutive configurations."""
    weights, starts = np.exp(log_weights - log_weights.max()), np.arange(_BLOCKS) * len(summary) // _BLOCKS
    total = 0.0
    for values in (summary["virial"], summary["zero_mode_virial"]):
        mean = np.average(values, weights=weights)
        error = np.linalg.norm(np.add.reduceat(weights * (values - mean), starts)) / weights.sum()
        total += ((mean - 1) / max(error, 1e-100)) ** 2
    return total
