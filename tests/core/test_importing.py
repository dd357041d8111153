"""Configurations as colleagues save them."""

import math
import zipfile

import h5py
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic import ValidationError

import scorefield
from scorefield import InputError, Theory, import_ensemble
from tests import exact
from tests.core.test_controls import with_record
from tests.theories import CRITICAL, normal, shapes

THEORY = Theory(shape=(4, 6), kappa=0.2705, lambda_=0.022)
CHAINS, LENGTH = 4, 600
NINE = normal(9, 4, 6).numpy()


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "own.h5"
    return scorefield.run_hmc(THEORY, CHAINS * LENGTH, chains=CHAINS, thinning=1, seed=1, out=path)


@pytest.fixture(scope="module")
def interleaved(own):
    return scorefield.read_configurations(own.path)["field"].copy()


@pytest.fixture(scope="module")
def chain(interleaved):
    return interleaved[::CHAINS]


def as_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)


def as_npz(path, array=None, **arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **({} if array is None else {"cfgs": array}), **arrays)


def as_hdf5(path, array=None, **arrays):
    with h5py.File(path, "w") as file:
        file["kappa"] = 0.2705
        for key, values in (arrays | ({} if array is None else {"run/1/data": array})).items():
            file[key] = values


@pytest.fixture
def read(tmp_path):
    def read(array=None, save=as_npy, theory=THEORY, arrays=None, **how):
        save(tmp_path / "file", array, **arrays or {})
        return import_ensemble(tmp_path / "file", theory, **how)

    return read


def numbers(ensemble):
    result = scorefield.estimate(ensemble, with_curves=False)
    assert result.reliable, result.problems
    return [number for each in result.observables.values() for number in (each.value, each.error)]


LAYOUTS = {
    "samples last": lambda fields: np.moveaxis(fields, 0, -1),
    "a channel first": lambda fields: fields[:, None],
    "a channel last": lambda fields: fields[..., None],
    "flat": lambda fields: fields.reshape(len(fields), -1),
    "flat, samples last": lambda fields: fields.reshape(len(fields), -1).T,
    "float64": lambda fields: fields.astype(float),
    "Fortran order": np.asfortranarray,
    "big-endian": lambda fields: fields.astype(">f8"),
}


@pytest.mark.parametrize("save", [as_npy, as_npz, as_hdf5])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_estimate(read, chain, layout, save):
    clean = read(chain)
    assert numbers(read(LAYOUTS[layout](chain), save)) == numbers(clean)
    np.testing.assert_allclose(clean.summary["action_density"], exact.action(THEORY, chain.astype(float)) / 24)


@given(shapes, st.integers(2, 9), st.sampled_from(list(LAYOUTS)))
def test_any_array_is_read_rightly_or_called_ambiguous(tmp_path_factory, shape, samples, layout):
    fields, folder = normal(samples, *shape).float().numpy(), tmp_path_factory.mktemp("any")
    theory = Theory(shape=shape, kappa=0.1, lambda_=1)
    as_npy(folder / "file", LAYOUTS[layout](fields))
    try:
        import_ensemble(folder / "file", theory, out=folder / "own.h5")
    except InputError as error:
        assert "ambiguous" in str(error)  # noqa: PT017
        import_ensemble(folder / "file", theory, sample_axis=-("samples last" in layout), out=folder / "own.h5")
    assert np.array_equal(scorefield.read_configurations(folder / "own.h5")["field"], fields)


def test_as_many_samples_as_the_extent_are_ambiguous(read):
    with pytest.raises(InputError, match=r"ambiguous: give the sample axis, 0 for \(N, 4, 4\) or 2 for \(4, 4, N\)"):
        read(np.ones((4, 4, 4)), theory=CRITICAL)


def test_chains_in_any_arrangement_give_the_estimate_of_their_own_file(read, own, interleaved):
    by_step = interleaved.reshape(LENGTH, CHAINS, *THEORY.shape)
    by_chain, expected = by_step.swapaxes(0, 1), pytest.approx(numbers(own), rel=1e-9)
    assert numbers(read(interleaved, chains=CHAINS)) == expected
    assert numbers(read(by_chain.reshape(interleaved.shape), chains=CHAINS)) == expected
    assert numbers(read(by_step, sample_axis=0)) == expected
    assert numbers(read(by_chain, sample_axis=1)) == expected
    assert numbers(read(interleaved, as_npz, arrays={"chain": 7 + 3 * own.summary["chain"]})) == expected
    assert numbers(read(scorefield.read_configurations(own.path))) == expected
    with pytest.raises(InputError, match=r"0 for \(N, chains, 4, 6\) or 1 for \(chains, N, 4, 6\)"):
        read(by_step)
    with pytest.raises(InputError, match="not 4 chains of one length"):
        read(by_chain.reshape(interleaved.shape)[1:], chains=CHAINS)


@pytest.mark.parametrize(
    ("chains", "sign"), [(None, "4 apart are more alike"), (2, "interleaved"), (8, "move together")]
)
def test_a_wrong_number_of_interleaved_chains_is_caught(read, chains, sign):
    fields = []
    scorefield.run_hmc(
        THEORY, 8000, plain=True, chains=4, thinning=1, seed=1, on_batch=lambda batch: fields.extend(batch.fields)
    )
    assert any(sign in problem for problem in scorefield.estimate(read(np.array(fields), chains=chains)).problems)


def test_a_chain_with_weights_keeps_its_autocorrelation(read, chain):
    slow = np.repeat(chain, 5, axis=0)
    weighted = read(slow, as_npz, arrays={"logw": 1e-6 * normal(len(slow)).numpy()})
    assert numbers(weighted) == pytest.approx(numbers(read(slow)), abs=1e-4)


def test_couplings_that_the_file_states_must_be_the_given_ones(read, chain, tmp_path):
    assert len(read(chain, as_npz, arrays={"kappa": np.float32(0.2705), "lam": 0.022, "chain": 3})) == LENGTH
    assert len(read(None, as_npz, arrays={"kappa": 0.541, "chain": chain})) == LENGTH
    with pytest.raises(InputError, match=r"its kappa is 0\.27,"):
        read(chain, as_npz, arrays={"kappa": 0.27})
    as_hdf5(tmp_path / "file", chain)
    with h5py.File(tmp_path / "file", "r+") as file:
        file["run"].attrs.update({"Kappa": 0.2705, "lambda": 0.02})
    with pytest.raises(InputError, match=r"its lambda is 0\.02,"):
        import_ensemble(tmp_path / "file", THEORY)


def test_the_start_of_each_chain_can_be_discarded(read, own, interleaved, tmp_path):
    hot = np.concatenate([5 * interleaved[:200], interleaved])
    assert not scorefield.estimate(read(hot, chains=CHAINS)).reliable
    assert numbers(read(hot, chains=CHAINS, discard=50, out=tmp_path / "kept.h5")) == pytest.approx(numbers(own))
    assert numbers(import_ensemble(tmp_path / "kept.h5")) == pytest.approx(numbers(own))
    assert np.array_equal(scorefield.read_configurations(tmp_path / "kept.h5")["field"], interleaved)


def test_weighted_draws_keep_their_weights_under_any_name(read, model, tmp_path):
    draws = scorefield.sample(model, 2000, seed=1, out=tmp_path / "draws.h5")
    records, (*expected, _, _) = (
        scorefield.read_configurations(draws.path),
        numbers(with_record(draws, has_controls=False)),
    )
    assert numbers(read(records, theory=CRITICAL)) == pytest.approx(expected, rel=1e-9)  # all but the free energy

    def beside(weights=None, **arrays):
        return numbers(read(records["field"], as_npz, CRITICAL, arrays, weights=weights))[::2]

    logs, values = records["log_weight"], pytest.approx(expected[::2], rel=1e-9)
    log_q = -exact.action(CRITICAL, records["field"].astype(float)) - logs
    assert beside(logW=logs + 1000) == beside("rho", rho=logs + 1000) == values
    assert beside(Weights=np.exp(logs)) == values
    assert beside("logq", logq=log_q) == values
    assert beside("none", logq=log_q) == beside(energy=logs) != values
    with pytest.raises(InputError, match="has logq beside"):
        beside(logq=log_q)


def test_the_other_convention_is_converted_if_named_and_caught_if_not(read, chain):
    chi = math.sqrt(2 * THEORY.kappa) * chain.astype(float)
    assert numbers(read(chi, field="chi")) == pytest.approx(numbers(read(chain)))
    albergo = Theory.from_mass(THEORY.shape, 0.956 / 0.2705 - 4, 0.022 / 0.2705**2, "albergo")
    assert numbers(read(chi / math.sqrt(2), theory=albergo)) == pytest.approx(numbers(read(chain)))
    for wrong in (read(chi), read(chain, theory=THEORY.model_copy(update={"kappa": 0.25}))):
        assert "other couplings or in another convention" in scorefield.estimate(wrong).problems[0]


@given(shapes, st.floats(-12, 12), st.floats(0.01, 100))
def test_both_spellings_give_one_action(shape, mass_squared, g):
    theory, chi = Theory.from_mass(shape, mass_squared, g), normal(2, *shape).numpy()
    assume(theory.lambda_ < 1e3)
    axes = tuple(range(1, chi.ndim))
    kinetic = sum((np.roll(chi, -1, axis) - chi) ** 2 for axis in axes)
    spelled = (kinetic / 2 + mass_squared * chi**2 / 2 + g * chi**4 / 4).sum(axes)
    np.testing.assert_allclose(exact.action(theory, chi / math.sqrt(2 * theory.kappa)), spelled, atol=1e-8)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"mass_squared": 1}, "g: Field required"),
        ({"mass_squared": 1, "g": 1, "kappa": 0.1}, "no mixture"),
        ({"mass_squared": -1, "g": 0}, "only for mass_squared > 0"),
        ({"mass_squared": 1, "g": -1}, "g: Input should be greater"),
        ({"mass_squared": 1, "g": 1, "shape": 4}, "shape"),
    ],
)
def test_an_impossible_other_spelling_is_refused(given, cause):
    with pytest.raises(ValidationError, match=cause):
        Theory.model_validate({"shape": [4, 4]} | given)


def test_of_several_arrays_the_usual_or_the_named_one_is_read(read, chain):
    expected = numbers(read(chain))
    assert numbers(read(chain, as_npz, arrays={"momenta": 2 * chain})) == expected
    assert numbers(read(None, as_hdf5, arrays={"a/x": 2 * chain, "b/x": chain}, key="/b/x")) == expected
    with pytest.raises(InputError, match=r"several arrays.*a/x \(600, 4, 6\), b/x"):
        read(None, as_hdf5, arrays={"a/x": chain, "b/x": chain})


@pytest.mark.parametrize(
    ("array", "how", "cause"),
    [
        (np.ones((9, 5, 4)), {}, "order of its extents"),
        (np.ones((4, 6)), {}, "N > 1 configurations"),
        (np.ones((0, 4, 6)), {}, "has 0 configurations"),
        (np.ones((9, 4, 6), complex), {}, "complex128"),
        (np.ones((9, 4, 6), int), {}, "int64"),
        (np.array([{}]), {}, "holds no plain array"),
        (np.where(np.arange(9)[:, None] == 7, np.nan, NINE.reshape(9, 24)), {}, "nan in configuration 7"),
        (NINE, {"theory": None}, "give its theory"),
        (NINE, {"sample_axis": 1}, "axis 1 cannot be"),
        (NINE, {"chains": 10}, "cannot share"),
        (NINE, {"discard": 9}, "no configuration left"),
        (NINE, {"save": as_npz, "key": "phi"}, "no array phi"),
        (NINE, {"save": as_npz, "arrays": {"log_weight": np.ones(8)}}, "one number for each"),
        (np.zeros((10**5, 4, 6)), {"save": as_npz}, "more than is unpacked"),
    ],
)
def test_bad_arrays_are_refused_by_cause_and_leave_nothing(read, tmp_path, array, how, cause):
    with pytest.raises(InputError, match=cause):
        read(array, **how, out=tmp_path / "out.h5")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize("save", [as_npy, as_npz, as_hdf5])
def test_a_cut_file_is_refused(chain, tmp_path, save):
    save(path := tmp_path / "file", chain)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="is damaged or cut short"):
        import_ensemble(path, THEORY)


def test_no_other_file_is_read_or_written_through_an_import(chain, tmp_path):
    as_hdf5(tmp_path / "other.h5", chain)
    (tmp_path / "raw").write_bytes(chain.tobytes())
    with h5py.File(tmp_path / "linked.h5", "w") as linked, h5py.File(tmp_path / "external.h5", "w") as external:
        linked["cfgs"] = h5py.ExternalLink(tmp_path / "other.h5", "run/1/data")
        external.create_dataset("cfgs", chain.shape, "<f4", external=[(tmp_path / "raw", 0, chain.nbytes)])
    for name, cause in (("linked.h5", "no plain array"), ("external.h5", "in another file")):
        with pytest.raises(InputError, match=cause):
            import_ensemble(tmp_path / name, THEORY)
    as_npy(tmp_path / "member", chain)
    with zipfile.ZipFile(tmp_path / "climbing.npz", "w") as archive:
        archive.write(tmp_path / "member", "../cfgs.npy")
    assert len(import_ensemble(tmp_path / "climbing.npz", THEORY, out=tmp_path / "out.h5")) == LENGTH
    assert not (tmp_path / "cfgs.npy").exists()


def test_our_own_file_takes_no_other_theory_or_layout(own):
    assert import_ensemble(own.path, THEORY).header == own.header
    with pytest.raises(InputError, match="and not of 4×4"):
        import_ensemble(own.path, CRITICAL)
    with pytest.raises(InputError, match="leave out chains"):
        import_ensemble(own.path, chains=2)
