"""The formats in which other programs save configurations, and how they spread them over datasets and files."""

import argparse
import gzip
import io
import os
import pickle
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st

from scorefield import InputError, import_ensemble
from scorefield.files.imports import arrays, datasets, pickles
from tests.imports import THEORY, assert_holds, draws, npz, stored

FIELDS = draws(40)
ROWS = FIELDS.reshape(40, -1)
TENSOR = torch.from_numpy(FIELDS)
LOGS = np.random.default_rng(1).normal(0, 0.1, 40)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def write_hdf5(path, contents, **options):
    with h5py.File(path, "w", **options) as file:
        for key, value in contents.items():
            file[key] = value
    return path


TORCH_OBJECTS = {
    "a tensor": TENSOR,
    "a parameter": torch.nn.Parameter(TENSOR.double()),
    "a view": torch.cat([TENSOR + 1, TENSOR]).permute(2, 0, 1).contiguous().permute(1, 2, 0)[40:],
    "a list of views": list(TENSOR),
    "a list of dictionaries": [{"phi": each.clone(), "step": number} for number, each in enumerate(TENSOR)],
    "uneven batches": list(TENSOR.split(16)),
    "NumPy inside": {
        "cfgs": FIELDS,
        "kappa": np.float64(0.22),
        "args": argparse.Namespace(lam=0, device=torch.device("cpu")),
    },
}


@pytest.mark.parametrize("kind", TORCH_OBJECTS)
def test_torch_files(path, kind):
    torch.save(TORCH_OBJECTS[kind], path)
    assert_holds(path, FIELDS)


def test_a_torch_file_in_half_precision_with_weights(path):
    torch.save({"samples": TENSOR.bfloat16(), "logw": LOGS.tolist()}, path)
    configurations, _ = stored(path)
    assert np.array_equal(configurations["field"], TENSOR.bfloat16().float())
    assert np.array_equal(configurations["log_weight"], LOGS)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickles(path, protocol):
    loop = {"cfgs": np.asfortranarray(FIELDS.astype(">f8"))}
    loop["self"] = loop
    path.write_bytes(pickle.dumps(loop, protocol))
    assert_holds(path, FIELDS)


def test_what_numpy_saves_besides_one_array(path):
    with path.open("wb") as file:
        np.save(file, {"phi": FIELDS, "L": 4})
    assert_holds(path, FIELDS)
    with path.open("wb") as file:
        for field in FIELDS:
            np.save(file, field)
    assert_holds(path, FIELDS)


def test_no_code_in_a_file_runs(path, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"cfgs": TENSOR, "trap": Trap()}, path)
    assert_holds(path, FIELDS)
    assert_holds(npz(path, cfgs=FIELDS, trap=Trap()), FIELDS)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("order", "code"), [("<", "f8,O"), ("O,", "f8")])
def test_a_pickles_bytes_never_become_the_addresses_of_objects(order, code):
    inert = pickles.load_inert(io.BytesIO(pickle.dumps(np.zeros(2), protocol=4)))
    assert pickles.as_numpy(inert).tolist() == [0, 0]
    version, _, dtype, *rest = inert.state
    dtype.arguments, dtype.state, inert.state = (code,), (3, order), (version, (1,), dtype, *rest)
    assert pickles.as_numpy(inert) is None


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_an_archive_that_cannot_be_unpacked_in_bounded_memory_is_refused(path, method):
    with zipfile.ZipFile(path, "w", method) as archive, archive.open("cfgs.npy", "w") as member:
        np.save(member, FIELDS)
    with pytest.raises(InputError, match="not compressed by deflate"):
        import_ensemble(path, THEORY)


def test_a_pickle_that_crashes_or_hangs_its_parser_is_refused(path):
    nested_too_deeply = b"\x80\x02})" + b"\x85" * 1_000_000 + b"K\x01s."
    doubled_sixty_times = b"\x80\x02})" + b"2\x86" * 60 + b"K\x01s."
    for content in (nested_too_deeply, doubled_sixty_times):
        path.write_bytes(content)
        with pytest.raises(InputError, match="crashes its parser, or keeps it busy"):
            import_ensemble(path, THEORY)


@pytest.mark.parametrize("kind", ["array", "rows", "cell", "struct"])
def test_matlab_files(path, kind):
    cells = np.empty(len(FIELDS), object)
    cells[:] = list(FIELDS)
    contents = {
        "array": {"x": np.moveaxis(FIELDS, 0, -1), "note": "a run", "L": 4},
        "rows": {"x": np.moveaxis(FIELDS, 0, -1).reshape(24, -1, order="F")},
        "cell": {"x": cells},
        "struct": {"run": {"phi": FIELDS, "params": {"kappa": 0.22}}},
    }
    scipy.io.savemat(path, contents[kind], appendmat=False, do_compression=kind == "array")
    assert_holds(path, FIELDS)


@pytest.mark.parametrize("save", [torch.save, lambda value, path: scipy.io.savemat(path, value, appendmat=False)])
def test_a_cut_torch_or_matlab_file_is_refused(path, save):
    save({"cfgs": FIELDS}, path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match="damaged or cut short"):
        import_ensemble(path, THEORY)


def lines(rows, between=" ", before=lambda number: "", after=lambda number: ""):
    return "".join(
        f"{before(number)}{between.join(f'{value:.8e}' for value in row)}{after(number)}\n"
        for number, row in enumerate(rows)
    )


SITES = [f"phi_{site}" for site in range(24)]
BY_NAME = np.argsort(SITES)
TABLES = {
    "comments and gaps": "# a run\n\n% by Metropolis\n"
    + lines(ROWS[:9], after=lambda _: " # ok")
    + "\n#\n"
    + lines(ROWS[9:]),
    "comments with no space": "#PHI4 4 6\n#! run 1\n" + lines(ROWS, after=lambda _: "#OK") + "##END 1\n",
    "a title of sizes": "phi^4 run\n4 6 40\n" + lines(ROWS, "\t"),
    "from Windows": "\ufeff" + lines(ROWS, ",", after=lambda _: ",\r") + ",,,\r\n",
    "decimal commas": ";".join(SITES) + "\n" + lines(ROWS, ";").replace(".", ","),
    "decimal commas and tabs": lines(ROWS, "\t").replace(".", ","),
    "from Fortran": lines(ROWS).replace("e", "D"),
    "from pandas": f",{','.join(map(str, range(24)))}\n" + lines(ROWS, ",", lambda number: f"{number},"),
    "from pandas, with no index": f"{','.join(map(str, range(24)))}\n" + lines(ROWS, ","),
    "from R": '"' + '" "'.join(SITES) + '"\n' + lines(ROWS, before=lambda number: f'"{number + 1}" '),
    "numbered backwards": lines(ROWS[::-1], before=lambda number: f"{400 - 10 * number} "),
    "columns in alphabetical order": f"# S {' '.join(sorted(SITES))}\n"
    + lines(ROWS[:, BY_NAME], before=lambda _: "1.5 "),
    "a row of units": f"traj {' '.join(SITES)}\n{'(1) ' * 25}\n" + lines(ROWS, before=lambda number: f"{number / 2} "),
    "its header again": "".join(",".join(SITES) + "\n" + lines(part, ",") for part in np.split(ROWS, 2)),
    "a column each": lines(ROWS.T),
    "a block each": "\n".join(map(lines, FIELDS)),
    "a value a line": lines(FIELDS.reshape(-1, 1)),
    "in Fortran's order": lines(FIELDS.swapaxes(1, 2).reshape(40, -1)),
}


@pytest.mark.parametrize("kind", TABLES)
def test_text_tables(path, kind):
    path.write_bytes(TABLES[kind].encode())
    assert_holds(path, FIELDS)


def test_the_named_columns_of_a_table_are_its_lists(path):
    table = np.c_[np.arange(40) % 2, ROWS, LOGS]
    np.savetxt(path, table, delimiter=",", header=",".join(["chain", *SITES, "log_weight"]), comments="")
    configurations, record = stored(path)
    assert (record.chains, configurations["log_weight"].tolist()) == (2, LOGS.tolist())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lines(ROWS).rsplit(" ", 6)[0].encode(), "line 40 of .* has 18 numbers, and other rows have 24"),
        (lines(ROWS[:5]).encode() + b"0.1 NA\n", "value 2 in line 6 of .* is not a number"),
        (lines(np.c_[ROWS, LOGS]).encode(), "40 rows of 25 numbers.*Other columns need a header"),
        (b"NA " + lines(ROWS).encode().partition(b" ")[2], "value 1 in line 1 of"),
        (b"#VALUE! " + lines(ROWS).encode().partition(b" ")[2], "value 1 in line 1 of"),
        ((lines(ROWS[:5], ",") + "#N/A," * 24).encode(), "value 1 in line 6 of"),
        ((lines(ROWS[:5], ";") + "0,5;#DIV/0!;0,5").encode(), "value 2 in line 6 of"),
        ((lines(ROWS[:5]) + "0.5 " * 23 + "-1.#IND00").encode(), "value 24 in line 6 of"),
        (gzip.compress(lines(ROWS).encode()), "unpack it first"),
        (lines(ROWS).encode("utf-16"), "nor a table of numbers in UTF-8"),
        (b"CDF\x01" + bytes(100), "classic netCDF"),
        (b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused_by_cause_and_not_called_damaged(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(InputError, match=cause) as refusal:
        import_ensemble(path, THEORY)
    assert "damaged" not in str(refusal.value).replace(str(path), "")


def test_an_old_torch_file_is_named_as_that(path):
    torch.save(TENSOR, path, _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r"torch before 1\.6"):
        import_ensemble(path, THEORY)


@pytest.mark.parametrize("key", ["cfg_{}", "run7/configurations/{}/field", "phi4_L4_k0.22_n{:03}", "cfg{0}_traj{0}0"])
def test_a_dataset_for_each_configuration_is_one_chain_in_the_order_of_its_numbers(path, key):
    each = {key.format(3 * number): field for number, field in sorted(enumerate(FIELDS), key=str)}
    assert assert_holds(write_hdf5(path, each), FIELDS).chains == 1
    assert assert_holds(npz(path, **each), FIELDS).chains == 1


def test_numbered_datasets_keep_their_chains_and_weights(path):
    with h5py.File(path, "w") as file:
        for number, field in enumerate(FIELDS):
            group = file.create_group(f"replica_{number // 20}/step_{number % 20}")
            group["phi"], group.attrs["log_weight"] = field, LOGS[number]
    configurations, _ = stored(path)
    assert np.array_equal(configurations["field"], FIELDS)
    assert (configurations["chain"].tolist(), configurations["log_weight"].tolist()) == (
        [0] * 20 + [1] * 20,
        list(LOGS),
    )
    write_hdf5(path, {f"cfgs/{number}": field for number, field in enumerate(FIELDS)} | {"logw": LOGS})
    assert np.array_equal(stored(path)[0]["log_weight"], LOGS)


def test_numbered_blocks_are_chains_or_batches_as_their_names_say(path):
    for word, chains in (("chain", 2), ("batch", 1)):
        blocks = {f"{word}_9/phi": FIELDS[:25], f"{word}_10/phi": FIELDS[25:]}
        write_hdf5(path, blocks | {f"{word}_9/logw": LOGS[:25], f"{word}_10/logw": LOGS[25:]})
        assert assert_holds(path, FIELDS).chains == chains
        assert np.array_equal(stored(path)[0]["log_weight"], LOGS)
    npz(path, arr_0=FIELDS[:20], arr_1=FIELDS[20:])
    with pytest.raises(InputError, match=r"a key such as arr_0 picks one.*give the sample axis"):
        import_ensemble(path, THEORY)
    assert_holds(path, FIELDS[20:], key="arr_1")
    assert_holds(path, FIELDS.reshape(2, 20, 4, 6).swapaxes(0, 1).reshape(FIELDS.shape), sample_axis=1)


def test_series_at_several_couplings_are_never_joined(path):
    each = {f"kappa_{kappa}/cfg_{n}": field * kappa / 0.25 for kappa in (0.125, 0.25) for n, field in enumerate(FIELDS)}
    with pytest.raises(InputError, match=r"several arrays.*kappa_0\.125/cfg_\* \(40, 4, 6\), kappa_0\.25"):
        import_ensemble(write_hdf5(path, each), THEORY)
    assert_holds(path, FIELDS, key="kappa_0.25")


@pytest.mark.parametrize(
    "keys",
    [
        ["kappa_0.22/chain_0", "kappa_0.22/chain_1", "kappa_0.23/chain_0", "kappa_0.23/chain_1"],
        ["k0p22_r0", "k0p22_r1", "k0p23_r0", "k0p23_r1"],
        ["0.22/cfgs", "0.23/cfgs", "0.24/cfgs", "0.25/cfgs"],
    ],
)
@pytest.mark.parametrize("ends", [4, [5, 15, 30]])
def test_nor_are_blocks_of_them(path, keys, ends):
    write_hdf5(path, dict(zip(keys, blocks := np.split(FIELDS, ends), strict=True)))
    with pytest.raises(InputError, match="has several arrays"):
        import_ensemble(path, THEORY)
    assert_holds(path, blocks[1], key=keys[1])


def test_several_files_are_replicas_whatever_their_formats(tmp_path):
    np.savetxt(tmp_path / "b", ROWS[25:])
    configurations, record = stored([npz(tmp_path / "a", cfgs=FIELDS[:25]), tmp_path / "b"])
    assert np.array_equal(configurations["field"], FIELDS)
    assert (record.files, configurations["chain"].tolist()) == (2, [0] * 25 + [1] * 15)


@pytest.mark.parametrize(("name", "chains"), [("cfg_{n}.npz", 1), ("r{chain}_cfg_{step}.npz", 2)])
def test_a_file_for_each_configuration_is_a_chain_in_the_order_of_the_names(tmp_path, name, chains):
    for n, field in enumerate(FIELDS):
        npz(tmp_path / name.format(n=n, chain=n // 20, step=n % 20), phi=field, logw=LOGS[n], kappa=0.22)
    configurations, record = stored(sorted(tmp_path.iterdir()))
    assert np.array_equal(configurations["field"], FIELDS)
    assert (record.chains, configurations["log_weight"].tolist()) == (chains, list(LOGS))


def test_our_own_ensembles_are_not_merged(ensemble_file, path):
    with pytest.raises(InputError, match="cannot be merged"):
        import_ensemble([npz(path, cfgs=FIELDS), ensemble_file], THEORY)


def test_julia_and_matlab_reverse_the_axes_and_keep_lists_as_references(path):
    assert_holds(write_hdf5(path, {"φ": FIELDS.swapaxes(1, 2)}, userblock_size=512), FIELDS)
    with h5py.File(path, "w", userblock_size=512) as file:
        cells = [file.create_dataset(f"#refs#/{chr(200 - n)}", data=field.T).ref for n, field in enumerate(FIELDS)]
        file["cfgs"], file["kappa"] = np.array([cells], h5py.ref_dtype), [[0.22]]
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert_holds(path, FIELDS)


def test_netcdf_has_lists_for_its_axes(path):
    by_chain = FIELDS.reshape(20, 2, 4, 6).swapaxes(0, 1)
    posterior = {"phi": by_chain, "chain": [5, 6], "draw": np.arange(20), "logw": LOGS.reshape(20, 2).T}
    with h5py.File(path, "w") as file:
        for key, values in posterior.items():
            file[f"posterior/{key}"] = values
        file["posterior/draw"].make_scale("draw")
        file["posterior/phi"].dims[1].attach_scale(file["posterior/draw"])
        file.create_dataset("posterior/w", 6, ">f4").make_scale(datasets._NETCDF_DIMENSION.decode())
    assert assert_holds(path, FIELDS).chains == 2
    assert np.array_equal(stored(path)[0]["log_weight"], LOGS)


def test_a_table_of_records_as_in_pytables(path):
    records = np.empty(40, [("traj", "<i4"), ("phi", "<f4", (4, 6))])
    records["traj"], records["phi"] = np.arange(40)[::-1], FIELDS[::-1]
    assert assert_holds(write_hdf5(path, {"table": records, "empty": h5py.Empty("f")}), FIELDS).reordered


def test_links_are_followed_within_the_file_only(path, tmp_path):
    other = write_hdf5(tmp_path / "other", {"run/logw": LOGS})
    links = {"latest": "/raw", "cfgs": "latest/x", "raw/up": "/", "loop": "loop", "lost": "/no", "logw": "/far/logw"}
    contents = {"raw/x": FIELDS, "far": h5py.ExternalLink(other, "run")}
    write_hdf5(path, contents | {key: h5py.SoftLink(target) for key, target in links.items()})
    assert not assert_holds(path, FIELDS).weighted
    assert_holds(path, FIELDS, key="latest/x")
    write_hdf5(path, {f"raw/{n}": field for n, field in enumerate(FIELDS)} | {"latest": h5py.SoftLink("raw")})
    assert_holds(path, FIELDS)


def test_links_do_not_multiply_an_attribute_in_memory(path):
    with h5py.File(write_hdf5(path, {"cfgs": FIELDS}), "r+") as file:
        file.create_group("run").attrs["comment"] = "x" * 2**20
        file.update({f"link{number}": h5py.SoftLink("run") for number in range(20)})
    with pytest.raises(InputError, match="large attributes in too many ways"):
        import_ensemble(path, THEORY)


def test_a_filter_that_is_not_installed_is_named(path):
    with h5py.File(path, "w") as file:
        options = {"chunks": FIELDS.shape, "compression": 32015, "allow_unknown_filter": True}
        file.create_dataset("cfgs", FIELDS.shape, "<f4", **options).id.write_direct_chunk((0, 0, 0), FIELDS.tobytes())
    with pytest.raises(InputError, match="filter Zstandard, which is not installed"):
        import_ensemble(path, THEORY)


def test_matlabs_complex_numbers_are_named(path):
    with pytest.raises(InputError, match="complex128, and a field is real"):
        import_ensemble(write_hdf5(path, {"phi": np.ones((9, 6, 4), [("real", float), ("imag", float)])}), THEORY)


@given(st.none() | st.tuples(st.integers(1, 40), st.integers(1, 4), st.integers(1, 6)), st.booleans())
def test_chunks_of_any_shape_are_read_once_and_within_the_memory(tmp_path_factory, chunks, samples_last):
    path, read, whole = tmp_path_factory.mktemp("chunks") / "file", [], datasets.Dataset._part
    values = np.moveaxis(FIELDS, 0, -1) if samples_last else FIELDS
    chunks = (*chunks[1:], chunks[0]) if chunks and samples_last else chunks
    with h5py.File(path, "w") as file:
        file.create_dataset("cfgs", data=values, chunks=chunks, compression=chunks and "gzip")

    def part(self, dataset, index):
        read.append(
            [each.indices(length)[:2] for each, length in zip((*index, *[slice(None)] * 2), values.shape, strict=False)]
        )
        return whole(self, dataset, index)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "BYTES_PER_SLICE", 300)
        patch.setattr(datasets, "_BYTES_IN_MEMORY", 800)
        patch.setattr(datasets.Dataset, "_part", part)
        assert_holds(path, FIELDS)
    starts, sizes = np.array(read)[..., 0], np.diff(read)[..., 0].prod(1)
    assert (sizes.sum(), (starts % (chunks or 1)).any()) == (FIELDS.size, False)
    assert sizes.max() <= max(200, np.prod(chunks or 1))
