"""The couplings and the weights that other programs store with their configurations."""

import argparse
import json

import h5py
import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st

import scorefield
from scorefield import InputError, Theory, import_ensemble
from tests import exact
from tests.imports import THEORY, draws, npz, stored

FEW = draws(12)
INTERACTING = Theory(shape=(4, 6), kappa=0.25, lambda_=0.125)
"""Its m² is −1, and its g is 2."""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def in_hdf5(path, values, place="", as_attributes=False):
    with h5py.File(path, "w") as file:
        file["run/cfgs"] = FEW
        holder = file[place] if place in file else file.require_group(place or "/")
        for name, value in values.items():
            (holder.attrs if as_attributes else holder)[name] = value


def in_records(path, values):
    in_hdf5(path, {"params": np.array(tuple(values.values()), [(name, float) for name in values])})


def in_a_comment(path, values):
    np.savetxt(path, FEW.reshape(12, -1), header=", ".join(f"{name} = {value}" for name, value in values.items()))


WAYS = {
    "scalars": lambda path, values: npz(path, cfgs=FEW, **values),
    "single precision": lambda path, values: in_hdf5(
        path, {name: np.float32([[each]]) for name, each in values.items()}
    ),
    "constant lists": lambda path, values: npz(path, cfgs=FEW, **{name: [each] * 12 for name, each in values.items()}),
    "texts": lambda path, values: in_hdf5(path, {name: str(each) for name, each in values.items()}, "run/cfgs", True),
    "a group": lambda path, values: in_hdf5(path, values, "meta/Parameters", True),
    "JSON": lambda path, values: in_hdf5(path, {"config": json.dumps({"action": values})}, "run"),
    "records": in_records,
    "a comment": in_a_comment,
}
WAYS_OF_OBJECTS = {
    "a dictionary": lambda path, values: npz(path, cfgs=FEW, params=values),
    "arguments": lambda path, values: torch.save({"x": torch.tensor(FEW), "args": argparse.Namespace(**values)}, path),
    "a struct": lambda path, values: scipy.io.savemat(path, {"x": FEW, "params": values}, appendmat=False),
}
STATEMENTS = [
    ({"Kappa": 0.25, "Lambda": 0.125}, {"Lambda": 0.5}),
    ({"κ": 0.25, "λ": 0.125}, {"κ": 0.2501}),
    ({"beta": 0.5, "lam": 0.125}, {"beta": 0.51}),
    ({"lmbda": 0.125}, {"lmbda": 0.1}),
    ({"M2": -1, "lam": 2}, {"lam": 3}),
    ({"mass_squared": -1, "g": 2}, {"mass_squared": -1.5}),
    ({"m0sq": -1, "lambda0": 12}, {"lambda0": 11}),
    ({"m²": -1}, {"m²": -1.02}),
    ({"g": 2}, {"g": 2.1}),
]


@pytest.mark.parametrize(
    ("way", "right", "wrong"),
    [(way, *each) for way in WAYS for each in STATEMENTS] + [(way, *STATEMENTS[0]) for way in WAYS_OF_OBJECTS],
)
def test_stated_couplings_must_be_the_given_ones(path, way, right, wrong):
    save, [(name, value)] = (WAYS | WAYS_OF_OBJECTS)[way], wrong.items()
    save(path, right)
    assert len(import_ensemble(path, INTERACTING)) == 12
    save(path, right | wrong)
    with pytest.raises(InputError, match=f"says that its {name} is {value}, and not"):
        import_ensemble(path, INTERACTING)


@pytest.mark.parametrize(
    "values",
    [
        {"kappa": 0.25, "m2": -0.9, "beta": 0.55, "mass": 1},
        {"m2": np.linspace(-1.1, -0.8, 12)},
        {"kappa": [0.24, 0.25, 0.26]},
        {"kappa": 0.5, "lambda": 0.125},
        {"kappa": "critical", "lambda": np.nan},
        {"proposal/kappa": 0.24, "other_run/kappa": 0.26},
        {"kappa": 0.24, "run/kappa": 0.25},
    ],
)
def test_other_numbers_of_such_names_refuse_no_sound_file(path, values):
    in_hdf5(path, values)
    assert len(import_ensemble(path, INTERACTING)) == 12


def test_a_conversion_may_be_rounded(path):
    converted = Theory.from_mass((4, 6), -4, 6.975, "albergo")
    assert import_ensemble(npz(path, cfgs=FEW, m2=-4, lam=6.975), Theory(shape=(4, 6), kappa=0.26774, lambda_=0.5))
    assert import_ensemble(npz(path, cfgs=FEW, kappa=0.2677, lam=0.5), converted)


def test_configurations_at_several_couplings_are_refused(path):
    with pytest.raises(InputError, match=r"several values of kappa, from 0\.24 to 0\.25"):
        import_ensemble(npz(path, cfgs=FEW, kappa=np.repeat([0.24, 0.25], 6)), INTERACTING)


@pytest.mark.parametrize(
    ("name", "ours", "other"), [("kappa", 0.25, 0.251), ("beta", 0.5, 0.502), ("m2", -1, -1.01), ("g", 2, 2.02)]
)
def test_so_are_numbered_runs_at_several_couplings(path, name, ours, other):
    def two_runs(*values):
        with h5py.File(path, "w") as file:
            for number, value in enumerate(values):
                file[f"run{number}/cfgs"] = FEW[number::2][:5]
                file[f"run{number}"].attrs[name] = value
        return path

    assert len(import_ensemble(two_runs(ours, ours), INTERACTING)) == 10
    assert len(import_ensemble(two_runs(ours, other), INTERACTING, key="run0/cfgs")) == 5
    with pytest.raises(InputError, match="several values of"):
        import_ensemble(path, INTERACTING)
    with pytest.raises(InputError, match=f"several values of {name}"):
        import_ensemble(npz(path, cfgs=FEW, **{name: np.repeat([ours, other], 6)}), INTERACTING)


def test_a_long_run_of_digits_states_nothing(path):
    in_hdf5(path, {"comment": f"kappa = {'1' * 60_000}x"})
    assert len(import_ensemble(path, INTERACTING)) == 12


NEARBY = THEORY.model_copy(update={"kappa": 0.2})
PROPOSALS = draws(3000, NEARBY)
LOG_Q = -exact.action(NEARBY, PROPOSALS.astype(float))
LOGS = -exact.action(THEORY, PROPOSALS.astype(float)) - LOG_Q
WEIGHTS = np.exp(LOGS)
LISTS = {
    "weights that sum to 1": WEIGHTS / WEIGHTS.sum(),
    "weights up to 1": WEIGHTS / WEIGHTS.max(),
    "weights from centred logarithms": np.exp(LOGS - LOGS.mean()),
    "raw weights": WEIGHTS,
    "large weights": 1e20 * WEIGHTS,
    "small weights": 1e-20 * WEIGHTS,
    "logarithms around 0": LOGS - LOGS.mean(),
    "positive logarithms": LOGS + 17,
    "ln q": LOG_Q - 30,
    "positive ln q": LOG_Q + 100,
}


def assert_weighted_rightly(path, **how):
    logs = import_ensemble(path, THEORY, **how).summary["log_weight"]
    np.testing.assert_allclose(logs - logs[0], LOGS - LOGS[0], atol=1e-9)


@pytest.mark.parametrize("name", ["weights", "importance_weights", "log_w", "logq", "rho"])
@pytest.mark.parametrize("kind", LISTS)
def test_weights_of_any_kind_under_any_name_are_read_rightly(path, name, kind):
    npz(path, cfgs=PROPOSALS, **{name: LISTS[kind]})
    assert_weighted_rightly(path, weights=name)


@pytest.mark.parametrize("name", ["log_weight", "logq"])
def test_weights_on_a_few_sites_may_be_wider_than_ln_q(path, name):
    theory = Theory(shape=(2,), kappa=0.2, lambda_=0.5)
    fields = np.random.default_rng(0).uniform(-2.4, 2.4, (4000, 2)).astype(np.float32)
    logs = -exact.action(theory, fields.astype(float))
    npz(path, cfgs=fields, **{name: logs if name == "log_weight" else np.zeros(4000)})
    np.testing.assert_allclose(import_ensemble(path, theory, weights=name).summary["log_weight"], logs, atol=1e-9)


def test_weights_that_nothing_settles_are_refused_until_their_kind_is_given(path):
    npz(path, cfgs=draws(500), rho=(values := np.random.default_rng(0).uniform(2, 3, 500)))
    with pytest.raises(InputError, match="could hold weights or their logarithms"):
        import_ensemble(path, THEORY, weights="rho")
    for kind, logs in (("weights", np.log(values)), ("log_weights", values)):
        assert np.array_equal(stored(path, weights="rho", weights_kind=kind)[0]["log_weight"], logs)


@given(st.integers(0, 2999), st.sampled_from([("w", WEIGHTS, 0), ("logw", LOGS, -np.inf)]))
def test_a_weight_of_zero_takes_its_configuration_out(tmp_path_factory, row, kind):
    (name, values, nothing), rest = kind, np.arange(3000) != row
    path = npz(tmp_path_factory.mktemp("zero") / "file", cfgs=PROPOSALS, **{name: np.where(rest, values, nothing)})
    logs = stored(path)[0]["log_weight"]
    np.testing.assert_allclose(np.exp(logs), WEIGHTS * rest)


def test_a_weight_of_zero_leaves_the_estimate_reliable(path):
    npz(path, cfgs=PROPOSALS, w=np.r_[0, WEIGHTS[1:]])
    result, squares = scorefield.estimate(import_ensemble(path, THEORY)), np.square(PROPOSALS[1:]).mean((1, 2))
    assert result.observables["phi_squared"].value == pytest.approx(np.average(squares, weights=WEIGHTS[1:]))


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ({"logw": np.r_[LOGS[:-1], np.nan]}, "holds nan for configuration 2999"),
        ({"weights": np.r_[-1, WEIGHTS[1:]]}, "holds -1.0 for configuration 0"),
        ({"weights": 0 * WEIGHTS}, "every configuration the weight zero"),
        ({"log_prob": LOG_Q}, "has log_prob beside"),
    ],
)
def test_unusable_weights_are_refused_by_cause(path, lists, cause):
    with pytest.raises(InputError, match=cause):
        import_ensemble(npz(path, cfgs=PROPOSALS, **lists), THEORY)


def test_the_theorys_own_log_density_is_no_weight(path):
    npz(path, cfgs=FEW, logdensity=-exact.action(THEORY, FEW.astype(float)))
    assert not import_ensemble(path, THEORY).header.sampler.weighted


def test_weights_in_a_file_of_their_own(path, tmp_path):
    npz(path, cfgs=PROPOSALS)
    np.save(tmp_path / "a.npy", LOG_Q)
    np.savetxt(tmp_path / "weights.txt", WEIGHTS)
    np.savetxt(tmp_path / "b.csv", np.c_[np.arange(3000), LOGS, LOG_Q][::-1], delimiter=",", header="index,logw,S")
    for name in ("a.npy", "weights.txt", "b.csv"):
        assert_weighted_rightly(path, weights=str(tmp_path / name))
    with pytest.raises(InputError, match="not a list of one number for each of 12 configurations"):
        import_ensemble(npz(tmp_path / "few", cfgs=FEW), THEORY, weights=tmp_path / "a.npy")
    with pytest.raises(InputError, match="onto itself"):
        import_ensemble(path, THEORY, weights=tmp_path / "a.npy", out=tmp_path / "a.npy", overwrite=True)


def test_numbered_weights_of_configurations_that_are_out_of_order(path, tmp_path):
    rows = np.random.default_rng(0).permutation(3000)
    npz(path, cfgs=PROPOSALS[rows], traj=10 * rows)
    assert_weighted_rightly(path, weights=npz(tmp_path / "w", logw=LOGS, traj=10 * np.arange(3000)))
    assert_weighted_rightly(path, weights=npz(tmp_path / "w", logw=LOGS[rows]))
    with pytest.raises(InputError, match="has other numbers than theirs"):
        import_ensemble(path, THEORY, weights=npz(tmp_path / "w", logw=LOGS[rows], index=np.arange(3000)))


def test_the_weights_of_several_files(tmp_path):
    halves = (slice(1000), slice(1000, None))
    files = [npz(tmp_path / f"draws{n}", cfgs=PROPOSALS[rows]) for n, rows in enumerate(halves)]
    assert_weighted_rightly(files, weights=npz(tmp_path / "all", logw=LOGS))
    assert_weighted_rightly(files, weights=[npz(tmp_path / f"w{n}", logw=LOGS[rows]) for n, rows in enumerate(halves)])
    npz(files[0], cfgs=PROPOSALS[:1000], logw=LOGS[:1000] + 50)
    with pytest.raises(InputError, match=r"draws0 has weights and .*draws1 has none"):
        import_ensemble(files, THEORY)
    npz(files[1], cfgs=PROPOSALS[1000:], logw=LOGS[1000:])
    weights = np.exp(import_ensemble(files, THEORY).summary["log_weight"])
    for rows in halves:
        np.testing.assert_allclose(weights[rows], WEIGHTS[rows] / WEIGHTS[rows].mean())
