"""No HDF5 file hangs or crashes its reader, none gives wrong numbers, and no sound one is called damaged."""

import os
import shutil
import signal
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest

import scorefield
from benchmarks.processes import wait_until
from scorefield import InputError, ScorefieldError
from scorefield.files import hdf5
from scorefield.files.ensemble_file import iterate_ensemble, read_fields
from scorefield.files.hdf5 import open_hdf5
from tests.damage import STORED, with_endless_heap
from tests.theories import CRITICAL

FIELDS = np.random.default_rng(1).normal(size=(30, 4, 4))


@pytest.fixture
def endless(tmp_path):
    (tmp_path / "endless.h5").write_bytes(with_endless_heap(STORED / "hmc-v4.h5"))
    return tmp_path / "endless.h5"


def replace_once(path, old, new):
    assert path.read_bytes().count(old) == 1
    path.write_bytes(path.read_bytes().replace(old, new))


def checkers(parent):
    """The server, its attendants and their walkers, in that order."""
    for process in psutil.Process(parent).children():
        with suppress(psutil.NoSuchProcess):
            if "scorefield.files.hdf5_checker" in process.cmdline():
                return [process, *process.children(recursive=True)]
    return []


def walker(parent):
    """The process that is caught in a file, once it has been for a while."""
    wait_until(lambda: len(checkers(parent)) == 3 and checkers(parent)[2].cpu_times().user > 0.2, "the walker")
    return checkers(parent)[2]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_reader_refuses_a_heap_that_would_hang_it(endless):
    for read in (
        scorefield.load_ensemble,
        scorefield.read_configurations,
        scorefield.import_ensemble,
        lambda path: next(iterate_ensemble(path, str(path))),
        lambda path: scorefield.train(CRITICAL, ensemble=path, target="d-dsi", updates=1),
    ):
        with pytest.raises(InputError, match=r"endless\.h5 is damaged.*endless loop"):
            read(endless)


@pytest.mark.parametrize("where", ["attribute", "dataset"])
def test_so_does_an_import_wherever_the_text_lies(tmp_path, where):
    with h5py.File(path := tmp_path / "theirs.h5", "w") as file:
        file["run/phi"] = FIELDS
        (file["run/phi"].attrs if where == "attribute" else file["run"])["note"] = "thermalised already"
    path.write_bytes(with_endless_heap(path))
    with pytest.raises(InputError, match="endless loop"):
        scorefield.import_ensemble(path, CRITICAL)


def test_a_file_that_goes_bad_is_checked_again(tmp_path):
    path = Path(shutil.copy(STORED / "hmc-v4.h5", tmp_path))
    dates = path.stat()
    assert len(scorefield.load_ensemble(path)) == 200
    path.write_bytes(with_endless_heap(path))
    os.utime(path, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    with pytest.raises(InputError, match="endless loop"):
        scorefield.load_ensemble(path)


def test_a_verdict_serves_for_a_while_and_no_longer(monkeypatch, tmp_path):
    path, clock, checks = Path(shutil.copy(STORED / "hmc-v4.h5", tmp_path)), [0.0], []

    def find_fault(path):
        checks.append(clock[0])
        clock[0] += 1
        return ""

    monkeypatch.setattr(hdf5, "find_fault", find_fault)
    monkeypatch.setattr(hdf5, "monotonic", lambda: clock[0])
    for clock[0] in (0, 2, 10, 100):
        scorefield.load_ensemble(path)
    assert checks == [0, 100]


def test_a_string_that_claims_gigabytes_is_refused(tmp_path):
    with h5py.File(path := tmp_path / "theirs.h5", "w", libver="earliest") as file:
        file.attrs["note"] = "x" * 77
    heap = path.read_bytes().find(b"GCOL")
    replace_once(path, struct.pack("<IQ", 77, heap), struct.pack("<IQ", 77 + 2**31, heap))
    with pytest.raises(InputError, match=r"the file is damaged.*memory"):
        open_hdf5(path, "the file")


@pytest.mark.parametrize("claimed", [2, 100, 2**31])
def test_a_chunk_that_is_not_of_its_size_is_refused(tmp_path, claimed):
    with h5py.File(path := tmp_path / "theirs.h5", "w", libver="earliest") as file:
        file.create_dataset("phi", data=FIELDS, chunks=(10, 4, 4), fletcher32=True)
    replace_once(path, struct.pack("<IIQ", 1284, 0, 20), struct.pack("<IIQ", claimed, 0, 20))
    with pytest.raises(InputError, match="chunks of /phi"):
        open_hdf5(path, "the file")


def test_groups_that_would_overflow_the_stack_are_refused(tmp_path):
    with h5py.File(path := tmp_path / "theirs.h5", "w", libver="earliest") as file:
        inner, outer = (h5py.h5o.get_info(each.id).addr for each in (file.create_group("a/b"), file["a"]))
    replace_once(path, struct.pack("<QQ", 8, inner), struct.pack("<QQ", 8, outer))
    with pytest.raises(InputError, match="linked in a circle"):
        open_hdf5(path, "the file")
    with h5py.File(path, "w") as file:
        file.create_group("a/" * 200)
    with pytest.raises(InputError, match="the file has groups that are nested"):
        open_hdf5(path, "the file")


@pytest.mark.parametrize("layout", ["earliest", "latest"])
def test_a_sound_file_opens_whatever_it_holds(tmp_path, layout):
    text, path = h5py.string_dtype(), tmp_path / "theirs.h5"
    with h5py.File(path, "w", libver=layout, userblock_size=512, track_order=layout == "latest") as file:
        for number, options in enumerate(
            [
                {"compression": "gzip", "shuffle": True, "fletcher32": True, "maxshape": (30, None, 4)},
                {"compression": "lzf"},
                {"scaleoffset": 3},
                {"fletcher32": True, "maxshape": (None, None, 4)},
            ]
        ):
            file.create_dataset(f"fields/{number}", data=FIELDS, chunks=(8, 4, 4), **options)
        file.create_dataset("unwritten", (10**9, 4), "f4", chunks=(100, 4))
        file.create_dataset("unwritten text", (10**9,), text)
        file.create_dataset("chunked text", data=["a", "bb", "c"], dtype=text, chunks=(2,), compression="gzip")
        plugin = file.create_dataset("plugin", (4,), "f4", chunks=(4,), compression=32001, allow_unknown_filter=True)
        plugin.id.write_direct_chunk((0,), b"packed")
        values = {"text": "ü", "texts": ["a", "bb"], "none": h5py.Empty("f4"), "complex": 1j, "link": plugin.ref}
        file.update(values)
        file.attrs.update(values)
        file.update({"root": file, "soft": h5py.SoftLink("/gone"), "far": h5py.ExternalLink("gone.h5", "x")})
        file[b"\xff"] = np.zeros((0, 3))
        tagged, pair = h5py.h5t.create(h5py.h5t.OPAQUE, 4), h5py.h5s.create_simple((2,))
        tagged.set_tag(b"theirs")
        for name, kind in ((b"tagged", tagged), (b"time", h5py.h5t.UNIX_D32LE)):
            h5py.h5a.create(file.id, name, kind, pair)
            h5py.h5d.create(file.id, name, kind, pair).write(pair, pair, np.ones(2, "i4"), kind)
    with open_hdf5(path, "the file") as file:
        assert np.array_equal(file["fields/0"], FIELDS)


def test_a_walk_may_take_longer_than_any_one_step_may(tmp_path):
    with h5py.File(tmp_path / "many.h5", "w") as file:
        file.update({str(number): FIELDS[0] for number in range(4000)})
    program = """
import pathlib, scorefield.files.hdf5_walk as module
module._SECONDS = 0.2
assert module.walk(pathlib.Path("many.h5")) == ""
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_other_files_are_read_while_one_is_caught_and_a_kill_is_not_blamed_on_it(endless):
    with ThreadPoolExecutor(5) as pool:
        caught = pool.submit(scorefield.load_ensemble, endless)
        (process := walker(os.getpid())).suspend()
        assert all(pool.map(scorefield.load_ensemble, STORED.glob("*.h5")))
        process.kill()
        with pytest.raises(ScorefieldError, match=r"cannot check .* was stopped"):
            caught.result()


def test_a_checker_that_has_died_is_replaced(tmp_path):
    scorefield.load_ensemble(shutil.copy(STORED / "hmc-v4.h5", tmp_path))
    (server := checkers(os.getpid())[0]).kill()
    wait_until(lambda: has_ended(server))
    assert len(scorefield.load_ensemble(shutil.copy(STORED / "draws-v4.h5", tmp_path))) == 150


@contextmanager
def script(folder, text):
    (folder / "script.py").write_text(text)
    with subprocess.Popen([sys.executable, "-W", "error", "script.py"], cwd=folder, stdout=-1, stderr=-1) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_script_needs_no_guard_and_may_fork_and_move(tmp_path):
    text = f"""
import multiprocessing, os, scorefield
print("once", flush=True)
scorefield.load_ensemble({str(STORED / "hmc-v4.h5")!r})
os.chdir({str(STORED)!r})
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(*map(len, pool.map(scorefield.load_ensemble, ["draws-v4.h5", "paths-v4.h5"])))
print(len(scorefield.load_ensemble("chain-v4.h5")))
"""
    with script(tmp_path, text) as process:
        assert process.communicate() == (b"once\n150 400\n40\n", b"")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_no_checker_outlives_its_program(endless, stop):
    with script(endless.parent, "import scorefield; scorefield.load_ensemble('endless.h5')") as process:
        walker(process.pid).suspend()  # or it would end by itself
        left = checkers(process.pid)
        process.send_signal(stop)
        wait_until(lambda: all(map(has_ended, left)), "the checkers to end")
        assert process.wait() == -stop


@pytest.mark.parametrize(("old", "new"), [(b"hmc\0", b"hmb\0"), (b"-ensemble", b"-ensembld")])
def test_text_outside_the_checksums_is_not_trusted(tmp_path, old, new):
    replace_once(path := Path(shutil.copy(STORED / "hmc-v4.h5", tmp_path)), old, new)
    with pytest.raises(InputError, match="is damaged"):
        scorefield.import_ensemble(path, CRITICAL)


@pytest.mark.parametrize(
    ("name", "location", "filler"),
    [
        ("hmc-v4.h5", "fields", 0),
        ("hmc-v4.h5", "fields", 255),
        ("hmc-v4.h5", "chain", 255),
        ("hmc-v4.h5", "measurements/magnetization", 0),
        ("hmc-v4.h5", "measurements/two_point", 0),
        ("draws-v4.h5", "chain", 0),
        ("draws-v4.h5", "log_weight", 0),
    ],
)
def test_a_wiped_chunk_is_noticed_although_it_matches_its_checksum(tmp_path, name, location, filler):
    with h5py.File(path := Path(shutil.copy(STORED / name, tmp_path)), "r+") as file:
        array = file[location]
        array.id.write_direct_chunk((0,) * array.ndim, bytes([filler]) * array.id.get_chunk_info(0).size)
    readers = {"fields": [scorefield.read_configurations, lambda path: read_fields(path, np.array([3]))]}
    for read in readers.get(location, [scorefield.load_ensemble, lambda path: next(iterate_ensemble(path, "it"))]):
        with pytest.raises(InputError, match=r"is damaged: (its|some)"):
            read(path)
