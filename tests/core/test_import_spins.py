"""Other programs' Ising configurations."""

import h5py
import numpy as np
import pytest

import scorefield
from benchmarks.ising import enumeration, states_and_actions
from scorefield import InputError
from tests.exact import assert_agrees
from tests.theories import CRITICAL, ising

THEORY, LARGER = ising((3, 4), 0.2), ising((12, 12), 0.2)


def exact_draws(theory, count):
    spins, actions = states_and_actions(theory)
    return np.random.default_rng(1).choice(spins, count, p=np.exp(-actions) / np.exp(-actions).sum()).astype(np.int8)


SPINS = exact_draws(THEORY, 3000)


@pytest.fixture
def read(tmp_path):
    def read(spins, theory=THEORY, beside=None, **options):
        np.savez(tmp_path / "theirs.npz", spins=spins, **(beside or {}))
        return scorefield.import_ensemble(tmp_path / "theirs.npz", theory, **options)

    return read


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    out = tmp_path_factory.mktemp("ising") / "chains.h5"
    return scorefield.read_configurations(scorefield.run_hmc(LARGER, 1000, seed=1, device="cpu", out=out))["field"]


@pytest.mark.parametrize(
    "spins", [SPINS, SPINS.astype(">i8"), SPINS.astype(np.float16), SPINS > 0], ids=lambda x: x.dtype
)
def test_spins_of_any_type_come_back_as_they_were(spins, read, tmp_path):
    ensemble = read(spins, beside={"correlations": np.ones((5, 12))}, out=tmp_path / "ours.h5")
    assert np.array_equal(scorefield.read_configurations(ensemble)["field"], SPINS)


def test_a_table_with_an_index_and_numbered_booleans_are_read(tmp_path):
    np.savetxt(tmp_path / "table.txt", np.c_[10 * np.arange(20), SPINS[:20].reshape(20, -1)], "%d")
    with h5py.File(tmp_path / "series.h5", "w") as file:
        file.update({f"cfg_{number}": each > 0 for number, each in enumerate(SPINS[:20])})
    for name in ("table.txt", "series.h5"):
        ensemble = scorefield.import_ensemble(tmp_path / name, THEORY, out=tmp_path / f"{name}.ours")
        assert np.array_equal(scorefield.read_configurations(ensemble)["field"], SPINS[:20])


@pytest.mark.parametrize("beside", [{}, {"chain": np.full(len(SPINS), -1)}], ids=["chain", "draws"])
def test_configurations_that_recur_by_chance_all_count(beside, read):
    result = scorefield.estimate(read(SPINS, beside=beside))
    assert_agrees(result, enumeration(THEORY))
    assert (result.samples, result.diagnostics["scattered_repeats"]) == (len(SPINS), 0)


def test_a_long_chain_in_which_few_spins_turn_is_reliable(read):
    theory = ising((3, 4), 0.55)
    assert_agrees(scorefield.estimate(read(exact_draws(theory, 50_000), theory)), enumeration(theory))


@pytest.mark.parametrize("claimed", [ising((3, 4), 0.22), ising((3, 4), 0.4)], ids=str)
def test_spins_of_another_coupling_fail_callens_identities(claimed, read):
    problems = scorefield.estimate(read(SPINS, claimed)).problems
    assert any("Callen" in problem and "half of J/T" in problem for problem in problems)


def test_copies_are_dropped_and_resampling_is_noticed(read, larger):
    for spins, theory in ((SPINS, THEORY), (larger, LARGER)):
        twice = read(np.concatenate([spins, -np.roll(spins, 1, 2)]), theory)
        assert len(twice) == twice.header.sampler.copies == len(spins)
    resampled = read(np.random.default_rng(1).choice(larger, len(larger)), LARGER)
    assert any("repeat at scattered places" in problem for problem in scorefield.estimate(resampled).problems)


@pytest.mark.parametrize(
    ("spins", "theory", "cause"),
    [
        ((SPINS + 1) // 2, THEORY, "holds 0 and 1 in configuration .*2s − 1"),
        (SPINS.astype(np.uint8), THEORY, "holds the value 255 in"),
        (np.where(np.arange(4) == 1, 0.5, SPINS), THEORY, "holds the value 0.5 in configuration 0"),
        (np.concatenate([0 * SPINS[:1], SPINS]), THEORY, "holds zeros in configuration 0"),
        (SPINS.astype(complex), THEORY, "spins are real numbers or booleans"),
        (np.ones((9, 4, 4), np.int8), CRITICAL, "for Ising spins, give lambda as inf"),
    ],
)
def test_values_that_are_no_spins_are_refused_with_the_cause(spins, theory, cause, read):
    with pytest.raises(InputError, match=cause):
        read(spins, theory)


def test_unfilled_rows_can_be_skipped(read):
    ensemble = read(np.concatenate([SPINS, 0 * SPINS[:5]]), skip_unfilled=True)
    assert (len(ensemble), ensemble.header.sampler.unfilled) == (len(SPINS), 5)


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [("kappa", 0.2, 0.21), ("beta", 0.4, 0.41), ("temperature", 2.5, 2.4), ("lambda", np.inf, 5), ("h_ext", 0, 0.1)],
)
def test_stated_couplings_must_be_the_given_ones(name, right, wrong, read):
    assert len(read(SPINS[:50], beside={name: right})) == 50
    with pytest.raises(InputError, match=f"says that its {name} is {wrong}"):
        read(SPINS[:50], beside={name: wrong})
