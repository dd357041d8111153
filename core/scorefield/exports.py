"""An ensemble's observables in the format of pyerrors."""

import getpass
import gzip
import json
import math
import os
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from scorefield.analysis.averages import Averages
from scorefield.analysis.estimates import analyse
from scorefield.analysis.observables import observables, two_point
from scorefield.ensemble import Ensemble, origin
from scorefield.errors import InputError
from scorefield.files.atomic import FilePath, atomic_path, check_not_input
from scorefield.files.ensemble_file import as_ensemble
from scorefield.specs.records import DrawRecord, ImportRecord, ProposalRecord
from scorefield.theories.base import LatticeTheory

if TYPE_CHECKING:
    from pyerrors import Corr, Obs

_MOST_NUMBERS = 2 * 10**7
"""The most in a file for pyerrors, which holds them all as Python objects."""
_NUMBERS_BESIDE_THE_TWO_POINT = 9


def export_pyerrors(
    ensemble: Ensemble | FilePath, path: FilePath, *, reweight_to: float | None = None, overwrite: bool = False
) -> None:
    """Write the observables and the two-point function, each tagged with its name, for pyerrors' `load_json`.

    Args:
        ensemble: An ensemble, or the path of its file.
        path: The `.json.gz` file to write.
        reweight_to: A nearby κ to give the observables at.
        overwrite: Whether the file may replace another.

    Raises:
        InputError: If the ensemble cannot be read, has no observables or is too large, or the file cannot be written.

    Example:
        >>> from pyerrors.input.json import load_json
        >>> scorefield.export_pyerrors("hmc.h5", "hmc.json.gz")
        >>> load_json("hmc.json.gz", verbose=False)[0].tag
        'magnetization'
    """
    ensemble = as_ensemble(ensemble)
    check_not_input([path], ensemble.path)
    with atomic_path(path, overwrite) as partial:
        partial.write_bytes(pyerrors_bytes(ensemble, reweight_to))


def check_fits_pyerrors(theory: LatticeTheory, samples: int) -> None:
    if samples > (most := _MOST_NUMBERS // (_NUMBERS_BESIDE_THE_TWO_POINT + max(theory.shape))):
        raise InputError(f"an export for pyerrors takes up to {most:,} configurations of this lattice: export CSV")


def pyerrors_bytes(ensemble: Ensemble, reweight_to: float | None = None) -> bytes:
    """The description is the estimate. If that is unreliable, each tag starts with `unchecked_`."""
    from pyerrors.input.json import create_json_string

    check_fits_pyerrors(ensemble.header.theory, len(ensemble))
    result, mean = analyse(ensemble, reweight_to, with_curves=False)
    if not (mean and result.numbers):
        raise InputError(f"there are no observables to export. {' '.join(result.problems)}")
    name, record = _ensemble_name(ensemble), ensemble.header.sampler
    numbers = _configuration_numbers(mean.replicas, record.discarded if isinstance(record, ImportRecord) else 0)
    found = {key: _as_one_replica(value, name, numbers) for key, value in observables(mean).items()}
    if isinstance(record, ProposalRecord):
        value, bias = result.numbers["free_energy_density"].value, record.log_weight_bias
        found["free_energy_density"] = _free_energy_density(value, mean, bias, result.theory.volume, name)
    slices = [_as_one_replica(each, name, numbers) for each in two_point(mean)]
    found["two_point"] = _over_one_period(slices, max(result.theory.shape))
    for key, value in found.items():
        value.tag = key if result.reliable else f"unchecked_{key}"
    description = {"S": mean.window_factor, "estimate": result.model_dump(mode="json", exclude_none=True)}
    _name_the_account()
    document = json.loads(create_json_string(list(found.values()), description, indent=0))
    document |= {"who": "scorefield", "host": ""}  # and not the account and the machine that it runs on
    return gzip.compress(json.dumps(document).encode(), compresslevel=1)


def _ensemble_name(ensemble: Ensemble) -> str:
    """pyerrors takes observables of one ensemble's name to be correlated, and any others to be independent."""
    header, record = ensemble.header, ensemble.header.sampler
    if isinstance(record, DrawRecord) and record.model is None:
        source = f"seed{header.seed}"
    else:
        source = (isinstance(record, ImportRecord) and record.origin) or origin(ensemble.summary["magnetization"])
    return f"{getattr(header.theory, 'family', 'phi4')}_{'x'.join(map(str, header.theory.shape))}_{source}"


def _configuration_numbers(chains: list[NDArray[np.intp]], discarded: int) -> list[int]:
    """The chains one after another, with at least a chain's length of missing configurations between them.

    Their distance is a power of 4, so that a configuration keeps its number when the chains grow somewhat longer.
    """
    stride = 4 ** math.ceil(math.log(2 * (discarded + max(map(len, chains))), 4))
    starts = range(1 + discarded, stride * len(chains), stride)
    return [number for start, chain in zip(starts, chains, strict=True) for number in range(start, start + len(chain))]


def _as_one_replica(observable: "Obs", name: str, numbers: list[int]) -> "Obs":
    """On loading, pyerrors would centre each replica on its own mean, which makes the error of short chains too small.

    It correlates nothing across a gap in the configuration numbers, so one replica with gaps gives exactly our error.
    """
    from pyerrors import Obs

    chains = [observable.deltas[replica] for replica in sorted(observable.names, key=lambda each: (len(each), each))]
    return Obs([observable.value + np.concatenate(chains)], [name], idl=[numbers])


def _over_one_period(slices: list["Obs"], extent: int) -> "Corr":
    """pyerrors takes a `Corr`'s length for the period. C(L − t) = C(t), and what was not measured is None."""
    from pyerrors import Corr

    distances = (min(time, extent - time) for time in range(extent))
    return Corr([slices[distance] if distance < len(slices) else None for distance in distances])


def _free_energy_density(value: float, mean: Averages, bias: float, volume: int, name: str) -> "Obs":
    from pyerrors import Obs, cov_Obs

    return Obs([value - mean.fluctuations(mean.weights - 1) / volume], [name]) + cov_Obs(
        0.0, (bias / volume) ** 2, f"{name}_integrator"
    )


def _name_the_account() -> None:
    """pyerrors asks for the account's name, and a container's uid may have none."""
    try:
        getpass.getuser()
    except (KeyError, OSError):  # the latter since Python 3.13
        os.environ["LOGNAME"] = str(os.getuid())
