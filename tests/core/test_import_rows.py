"""Rows of other programs' files that repeat, lie out of order, or were never filled."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scorefield
from scorefield import InputError, Theory, import_ensemble
from tests.imports import THEORY, assert_holds, draws, markov_chain, npz, stored
from tests.theories import CRITICAL

CHAIN, OTHER, MOVING = markov_chain(600), markov_chain(600, seed=1), markov_chain(600, rejections=0)
INTERLEAVED = np.stack([CHAIN, OTHER], 1).reshape(-1, 4, 6)
SHUFFLE = np.random.default_rng(2).permutation(600)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def problems(path, **how):
    return " ".join(scorefield.estimate(import_ensemble(path, THEORY, **how), with_curves=False).problems)


@given(st.lists(st.tuples(st.integers(10, 150), st.integers(5, 150)), min_size=1, max_size=3), st.booleans())
def test_restarts_from_earlier_checkpoints_give_the_run_itself(tmp_path_factory, restarts, numbered):
    rows = np.arange(150)
    for back, on in restarts:
        rows = np.r_[rows, np.arange(rows[-1] + 1 - back, rows[-1] + 1 + on)]
    path = npz(tmp_path_factory.mktemp("restarts") / "file", cfgs=MOVING[rows], **{"traj": rows} if numbered else {})
    assert assert_holds(path, MOVING[: rows[-1] + 1]).copies == len(rows) - rows[-1] - 1


def test_copies_go_and_rejections_stay(path):
    assert assert_holds(npz(path, cfgs=CHAIN), CHAIN).copies == 0
    assert_holds(npz(path, cfgs=np.r_[CHAIN, CHAIN, CHAIN]), CHAIN)
    assert_holds(npz(path, cfgs=np.r_[CHAIN, -CHAIN]), CHAIN)
    assert_holds(npz(path, cfgs=np.r_[CHAIN, CHAIN]), CHAIN[50:], discard=50)
    assert_holds(npz(path, cfgs=np.r_[INTERLEAVED, INTERLEAVED]), INTERLEAVED, chains=2)
    assert not problems(path, chains=2)


def test_shifted_and_mirrored_copies_are_no_new_configurations(path):
    augmented = np.r_[CHAIN, np.roll(CHAIN, 1, 1), -CHAIN[:, :, ::-1]]
    assert assert_holds(npz(path, cfgs=augmented), CHAIN).copies == 1200
    assert "repeat at scattered places" in problems(npz(path, cfgs=np.r_[MOVING, np.roll(MOVING, 1, 1)[SHUFFLE]]))


def test_files_that_overlap_are_one_chain(tmp_path):
    first, same = npz(tmp_path / "a", cfgs=MOVING[:400]), npz(tmp_path / "b", cfgs=MOVING[:400])
    assert assert_holds([first, same, first], MOVING[:400]).chains == 1
    assert assert_holds([first, npz(tmp_path / "c", cfgs=MOVING[350:])], MOVING).chains == 1


def test_replicas_may_start_from_one_configuration(tmp_path):
    files = [npz(tmp_path / "a", cfgs=CHAIN), npz(tmp_path / "b", cfgs=np.r_[CHAIN[:1], OTHER])]
    assert_holds(files, np.r_[CHAIN, CHAIN[:1], OTHER])
    assert not problems(files)


@pytest.mark.parametrize(("shape", "error"), [((2,), 2e-3), ((2, 2), 2e-3), ((4, 6), 2e-3), ((4, 6), 2e-2)])
def test_a_copy_is_found_though_it_was_computed_again(tmp_path, shape, error):
    theory = Theory(shape=shape, kappa=0.2, lambda_=0)
    long, generator = draws(2000, theory), np.random.default_rng(3)
    short = long[:1500] + generator.normal(0, error, long[:1500].shape).astype(np.float32)
    short[5::97] += 0.3 * (len(long[0].flat) > 4)
    files = [npz(tmp_path / "long", cfgs=long), npz(tmp_path / "short", cfgs=short)]
    assert_holds(files, long, theory)
    assert abs(len(import_ensemble(files[::-1], theory)) - 2000) <= 3
    assert abs(len(import_ensemble(npz(tmp_path / "both", cfgs=np.r_[short, long]), theory)) - 2000) <= 3


def test_two_runs_of_one_model_and_seed_share_their_draws(model, tmp_path):
    streams = []
    for samples, steps in ((600, 8), (800, 16)):
        scorefield.sample(model, samples, steps=steps, seed=5, out=tmp_path / f"{samples}.h5")
        np.save(stream := tmp_path / f"{samples}.npy", scorefield.read_configurations(tmp_path / f"{samples}.h5"))
        streams.append(stream)
    merged = import_ensemble(streams, CRITICAL)
    assert (len(merged), merged.header.sampler.chains) == (800, 0)


def test_a_chain_that_creeps_has_no_repeats(path):
    creeping = CHAIN[0] + np.cumsum(1e-3 * draws(600), 0)
    assert assert_holds(npz(path, cfgs=creeping), creeping).scattered_repeats == 0


@pytest.mark.parametrize(
    "fields", [draws(600)[np.random.default_rng(4).integers(600, size=600)], CHAIN[SHUFFLE], INTERLEAVED]
)
def test_scattered_repeats_are_never_reliable(path, tmp_path, fields):
    assert "repeat at scattered places" in problems(npz(path, cfgs=fields))
    import_ensemble(path, THEORY, out=tmp_path / "kept.h5")
    assert not scorefield.estimate(import_ensemble(tmp_path / "kept.h5")).reliable


@pytest.mark.parametrize("name", ["trajectory", "Config_ID", "sweep"])
def test_configurations_are_put_in_the_order_of_their_numbers(path, name):
    logs = np.linspace(-0.1, 0, 600)
    npz(path, cfgs=CHAIN[SHUFFLE], logw=logs[SHUFFLE], **{name: 1000.0 + 5 * SHUFFLE})
    assert assert_holds(path, CHAIN).reordered
    assert np.array_equal(stored(path)[0]["log_weight"], logs)
    assert_holds(path, CHAIN[SHUFFLE], order="none")


def test_each_chain_has_its_own_order(path):
    rows = np.random.default_rng(5).permutation(1200)
    configurations, _ = stored(npz(path, cfgs=INTERLEAVED[rows], chain=rows % 2, when=rows // 2), order="when")
    assert np.array_equal(
        configurations["field"][np.argsort(configurations["chain"], kind="stable")], np.r_[CHAIN, OTHER]
    )
    with pytest.raises(InputError, match="different configurations have the number 0"):
        import_ensemble(npz(path, cfgs=INTERLEAVED[rows], index=rows // 2), THEORY)


def test_a_restart_that_takes_another_way_keeps_the_files_order(path):
    fields = np.r_[CHAIN, OTHER]
    assert not assert_holds(npz(path, cfgs=fields, traj=np.r_[:600, 500:1100]), fields).reordered


@pytest.mark.parametrize(("filler", "words"), [(0, "zeros"), (np.nan, "nan"), (9.97e36, r"9\.97e\+36"), (-999, "-999")])
def test_rows_that_were_never_filled_are_named_and_can_be_skipped(path, filler, words):
    with h5py.File(path, "w") as file:
        file.create_dataset("cfgs", (700, 4, 6), "<f4", chunks=(32, 4, 6), fillvalue=filler)[:600] = CHAIN
        file["cfgs"][600, :2] = OTHER[0, :2]
        file.create_dataset("traj", (700,), "<f8", fillvalue=filler)[:600] = np.arange(600)
    with pytest.raises(InputError, match=f"{words} in configuration 600 and 99 more, up to 699,.*never filled"):
        import_ensemble(path, THEORY)
    assert assert_holds(path, CHAIN, skip_unfilled=True).unfilled == 100


def test_a_file_that_was_hardly_filled_is_named_as_that(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("cfgs", (10**6, 4, 6), "<f4", chunks=True)[:600] = CHAIN
    with pytest.raises(InputError, match="never filled"):
        import_ensemble(path, THEORY)


def test_a_cold_start_is_no_unfilled_row(path):
    cold = np.r_[np.zeros((3, 4, 6), np.float32), CHAIN]
    assert_holds(npz(path, cfgs=cold[2:]), cold[2:])
    assert_holds(npz(path, cfgs=cold), CHAIN, discard=3)


def test_a_single_bad_value_is_named(path):
    fields = CHAIN.copy()
    fields[17, 1, 2] = np.inf
    with pytest.raises(InputError, match="the value inf in configuration 17"):
        import_ensemble(npz(path, cfgs=fields), THEORY, skip_unfilled=True)
