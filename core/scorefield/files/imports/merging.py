"""From the runs in one file or several to the header and the summary of one ensemble."""

from collections.abc import Sequence

import numpy as np

from scorefield.ensemble import INDEPENDENT, Floats, Records, origin
from scorefield.errors import InputError
from scorefield.files.imports.ordering import arrange, position_in_chain
from scorefield.files.imports.repeats import Indices, find_repeats, up_to_symmetry
from scorefield.files.imports.runs import Run, check_all_weighted
from scorefield.files.imports.spins import may_recur
from scorefield.files.imports.weights import put_on_one_scale
from scorefield.specs.records import EnsembleHeader, ImportRecord, WeightsKind
from scorefield.specs.settings import ImportSettings
from scorefield.theories.base import LatticeTheory


def merge(
    runs: Sequence[Run], files: int, settings: ImportSettings, theory: LatticeTheory
) -> tuple[EnsembleHeader, Records, Indices]:
    """Each run has chains of its own. The last result says where each field lies among those that were read."""
    check_all_weighted(runs)
    starts = np.cumsum([0, *map(len, runs)])
    own_rows, own_chains = zip(*(arrange(run, settings) for run in runs), strict=True)
    first_chains = np.cumsum([0, *(each.max() + 1 for each in own_chains)])
    rows, chain = _offset(own_rows, starts), _offset(own_chains, first_chains)
    is_reordered = bool(((np.diff(rows) < 0) & (np.diff(chain) == 0)).any())
    independent = all(run.chain is not None and (run.chain[~run.unfilled] == INDEPENDENT).all() for run in runs)

    summary = runs[0].summary if len(runs) == 1 else np.concatenate([run.summary for run in runs])
    prints = np.concatenate([run.prints for run in runs])
    if theory.is_discrete:
        repeats = find_repeats(prints[rows], chain, independent, may_recur(theory, summary)[rows])
    else:
        repeats = find_repeats(up_to_symmetry(prints, summary)[rows], chain, independent)
    rows, chain = rows[repeats.kept], repeats.chain[repeats.kept]
    undiscarded = summary["magnetization"][np.sort(rows)]
    if not (kept := position_in_chain(chain) >= settings.discard).any():
        raise InputError(
            f"{runs[0].name} has no configuration left once {settings.discard:,} of each chain are discarded"
        )
    rows, chain = rows[kept], np.unique_inverse(chain[kept])[1]
    # The chains stay interleaved as they were: each takes the places that it had, in its right order.
    chain_at_place = chain[np.argsort(rows)]
    rows[np.argsort(chain_at_place, kind="stable")] = rows[np.argsort(chain, kind="stable")]

    summary = summary[rows]
    summary["chain"] = INDEPENDENT if independent else chain_at_place
    summary["log_weight"], kind = _log_weights(runs, starts, rows, summary, settings.weights_kind, theory.volume)
    record = ImportRecord(
        layout=" and ".join(dict.fromkeys(str(run.layout) for run in runs)),
        chains=0 if independent else chain.max() + 1,
        weighted=bool(np.ptp(summary["log_weight"])),
        discarded=settings.discard,
        scale=runs[0].scale,
        origin=origin(undiscarded),
        files=files,
        weights_kind=kind,
        reordered=is_reordered,
        unfilled=starts[-1] - len(repeats.kept),
        copies=np.count_nonzero(~repeats.kept),
        scattered_repeats=repeats.scattered,
    )
    spooled = np.concatenate([run.spooled for run in runs])[rows]
    return EnsembleHeader(theory=theory, seed=None, sampler=record), summary, spooled


def _offset(lists: Sequence[Indices], offsets: Indices) -> Indices:
    return np.concatenate([each + offset for each, offset in zip(lists, offsets, strict=False)])


def _log_weights(
    runs: Sequence[Run], starts: Indices, rows: Indices, summary: Records, given: WeightsKind | None, volume: int
) -> tuple[Floats, WeightsKind | None]:
    """Lists of one name are of one kind, which the longest of them decides."""
    owners, logs = np.searchsorted(starts, rows, side="right") - 1, np.zeros(len(rows))
    kinds: dict[WeightsKind | None, WeightsKind] = {}
    by_owner = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners)))
    groups = sorted(filter(len, by_owner), key=len, reverse=True)
    for places in groups:
        if weights := runs[owner := owners[places[0]]].weights:
            own_rows = rows[places] - starts[owner]
            if weights.named_kind not in kinds:
                kinds[weights.named_kind] = given or weights.find_kind(own_rows, summary[places], volume)
            actions = volume * summary["action_density"][places]
            logs[places] = weights.log_weights(kinds[weights.named_kind], own_rows, actions)
    return put_on_one_scale(logs, groups) if kinds else logs, next(iter(kinds.values()), None)
