"""Files as people and other programs really write them: the right values, or the right message."""

import datetime
import gzip
import json
import os
import unicodedata
import uuid
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import scipy.io
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from rdkit import Chem
from scipy import sparse

import dxnv
from dxnv._messages import UserError
from dxnv.formats.tables.table_export import as_csv
from tests.support.containers import read

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAN = np.nan


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def parquet(name="t.parquet", options=(), **columns):
    Path(name).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), name, **dict(options))
    return name


def quick_model():
    return dxnv.NystromRegressor(9, "rbf", 0.2, 0.01, selection="uniform", random_state=0)


# Encodings and line ends.


@pytest.mark.parametrize("word", ["„groß“", "µg/m³", "à la", "Århus Ærø", "£12", "naïve"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-be", "utf-32"])
def test_text_is_decoded_even_if_its_first_accent_comes_late(word, encoding, shrink):
    shrink(first_text_bytes=100, text_bytes=100)
    content = "a,y\n" + "1,plain\n" * 1500 + f"2,{word}\n"
    assert read(saved(content.encode(encoding)), target=["y"])["y"][-1] == word


def test_a_character_may_straddle_two_reads(shrink):
    shrink(first_text_bytes=7)
    assert read(saved("a,y\n1,é\n2,b\n"), target=["y"])["y"].tolist() == ["é", "b"]


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1251", "Москва"), ("shift_jis", "東京"), ("iso2022_jp", "東京")]
)
def test_another_encoding_is_named_and_then_remembered(cli, encoding, word):
    saved(f"a,y\n1,{word}\n2,x\n".encode(encoding))
    assert cli(f"import t.csv d.zarr --target y --encoding {encoding} --json").json["classes"] == [
        "x",
        word,
    ]
    if encoding != "iso2022_jp":  # That one cannot be told from ASCII.
        assert read("t.csv", like="d.zarr")["y"][0] == word
        assert read("t.csv", target=["y"])["y"][0] == word


def test_the_encoding_does_not_garble_a_label_file_in_utf8():
    saved("a,y\n1,да\n2,\n".encode("cp1251"))
    found = read("t.csv", target=["y"], encoding="cp1251", labels=[saved("row,y\n1,да\n", "l.csv")])
    assert found["y"].tolist() == ["да", "да"]


def test_a_wrong_or_mixed_encoding_is_an_error(monkeypatch):
    with pytest.raises(OSError, match=r"is not utf-8 throughout.*--encoding"):
        read(saved("a,y\n1,é\n".encode("cp1252")), encoding="utf-8")
    with pytest.raises(UserError, match="such as cp1251"):
        read("t.csv", encoding="klingon")


@pytest.mark.parametrize("end", ["\r", "\r\n", "\n"])
def test_any_line_end_goes_with_a_line_feed_in_a_cell(end):
    content = end.join(["a,y", '1,"two\nlines"', "2,b", ""])
    assert read(saved(content), target=["y"])["y"].tolist() == ["two\nlines", "b"]


@pytest.mark.parametrize("text", ["+ve", "-ve", "=A1", "'+ve", "'tis", "@x", "-1 or so"])
def test_what_dxnv_writes_reads_back_the_same(text):
    columns = {
        "+/-": np.array([text, "b"], object),
        "-key": np.array([text, "c"], object),
        "a": np.arange(2),
    }
    found = read(saved(as_csv(columns)), target=["+/-"], id="-key")
    assert (found["y"][0], found["id"][0]) == (text, text)


# Missing values.

REGIONS = ["EU", "NA", "APAC", "NA", None, "EU"]


def test_a_word_is_missing_only_in_untyped_text():
    parquet(a=range(6), region=REGIONS)
    assert read("t.parquet", target=["region"])["y"].tolist() == REGIONS
    assert read("t.parquet")["X"][:, 1:].sum(axis=0).tolist() == [1, 2, 2]
    frame = pd.read_parquet("t.parquet")
    assert quick_model().fit(frame, frame["a"]).encoding_.columns[1].categories == [
        "APAC",
        "EU",
        "NA",
    ]
    frame.to_csv("t.csv", index=False)
    without = [None if region == "NA" else region for region in REGIONS]
    assert read("t.csv", target=["region"], missing=["NA"])["y"].tolist() == without
    assert read("t.csv", target=["region"], not_missing=["NA"])["y"].tolist() == REGIONS


def test_sodium_is_a_class_and_a_kept_word_is_still_missing_among_numbers():
    found = read(saved("a,y\n1,Na\nNA,K\nNa,NA\n"), target=["y"], not_missing=["NA"])
    assert found["y"].tolist() == ["Na", "K", "NA"]
    assert_array_equal(found["X"], [[1], [NAN], [NAN]])


def test_a_known_class_or_category_is_not_missing_in_later_text(cli):
    parquet(zone=REGIONS, region=REGIONS)
    cli("import t.parquet d.zarr --target region")
    pd.read_parquet("t.parquet").assign(a=1).to_csv("t.csv", index=False)
    found = read("t.csv", like="d.zarr")
    assert found["y"].tolist() == REGIONS
    assert_array_equal(found["X"], read("d.zarr")["X"])
    assert read("d.zarr", labels=[saved("row,region\n4,NA\n", "l.csv")])["y"][4] == "NA"


def test_a_class_that_a_model_from_python_knows_is_not_missing(cli):
    frame = pd.DataFrame({"a": range(6), "region": REGIONS})
    dxnv.save(dxnv.NystromClassifier(5, "rbf").fit(frame[["a"]], frame["region"]), "m.zarr")
    frame.to_csv("t.csv", index=False)
    assert cli("evaluate m.zarr t.csv --target region --json").json["scored_rows"] == 5


def test_a_mark_is_compared_in_the_type_that_it_was_stored_in():
    values = np.array([-9999.9, 1, np.finfo("f4").min], "f4")
    np.save("t.npy", values[:, None])
    for path in "t.npy", parquet(a=values):
        assert_array_equal(read(path, missing=["-9999.9", "-3.4028235e38"])["X"].T, [[NAN, 1, NAN]])
    dates = pa.array([datetime.date(1900, 1, 1), datetime.date(1970, 1, 2)])
    assert_array_equal(read(parquet(a=dates), missing=["1900-01-01"])["X"][:, 0], [NAN, 1])


def test_marks_leave_the_zeros_of_categories_and_of_sparse_rows(cli):
    saved("a,k\n0,u\n1,v\n2,u\n")
    cli("import t.csv d.zarr")
    assert_array_equal(read("d.zarr", missing=["0", "v"])["X"], [[NAN, 1], [1, 0], [2, 1]])
    saved("1 1:2 2:0\n0 1:0 2:3\n", "t.svm")
    cli("import t.svm s.zarr --missing 0")
    for path in "t.svm", "s.zarr":
        found = read(path, missing=["0"])
        assert_array_equal(np.c_[found["X"], found["y"]], [[2, 0, 1], [0, 3, NAN]])


@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarrays_fill_value_is_missing_in_a_dataset(dtype, zarr_format):
    X, y = np.array([[NAN, 1], [2, 3]]), np.array([4, NAN])
    encoding = {name: {"_FillValue": -9999, "dtype": dtype} for name in "Xy"}
    data = xr.Dataset({"X": (("row", "band"), X), "y": ("row", y)})
    data.to_zarr("d.zarr", zarr_format=zarr_format, encoding=encoding, consolidated=False)
    assert_array_equal(np.column_stack(dxnv.open_dataset("d.zarr")), np.c_[X, y])
    assert read("d.zarr", not_missing=["-9999"])["y"].tolist() == [4, -9999]
    assert quick_model().fit(zarr.open_array("d.zarr/X", mode="r"), [1, 2]).n_imputed_ == 1


@pytest.mark.parametrize(
    ("options", "missing"),
    [
        ({"fill_value": -99}, []),
        ({"attributes": {"nodata": -99}}, []),
        ({"attributes": {"nodata": "-99"}}, []),
        ({"attributes": {"missing_value": [-99, -98]}}, []),
        ({}, ["-99"]),
    ],
)
@pytest.mark.parametrize("scale", [1, 0.5])
def test_a_cubes_marks_are_missing(options, missing, scale):
    group = zarr.create_group("c.zarr")
    for name in "abv":
        array = group.create_array(name, shape=(2, 2), dtype="i2", dimension_names="YX", **options)
        array[:] = [[-99, 0], [2, 4]]
        array.attrs.update({"scale_factor": scale} if scale != 1 else {})
    found = read("c.zarr", target=["v"], missing=missing)
    assert_array_equal(np.c_[found["X"], found["y"]].T, [np.array([NAN, 0, 2, 4]) * scale] * 3)


# AnnData and other stores.


def cells(**obs):
    X = np.arange(12.0).reshape(4, 3)
    data = anndata.AnnData(
        X, pd.DataFrame(obs, list("abcd")), pd.DataFrame(index=["G1", "G2", "G1"])
    )
    data.layers["counts"], data.obsm["X_pca"] = sparse.csr_matrix(2 * X), X[:, :2]
    data.raw = data[:, :2]
    data.write_zarr("cells.zarr")
    return X


def test_anndatas_nullable_columns_are_targets():
    cells(
        age=pd.array([1, None, 0, None], "Int64"),
        ill=pd.array([True, None, False, None], "boolean"),
        kind=pd.Categorical(["T", "Unknown", "B", None]),
    )
    assert_array_equal(read("cells.zarr", target=["Age"])["y"], [1, NAN, 0, NAN])
    assert read("cells.zarr", target=["ill"])["y"].tolist() == [True, None, False, None]
    found = read("cells.zarr", target=["kind"], missing=["unknown"])
    assert found["y"].tolist() == ["T", None, "B", None]


def test_any_matrix_of_anndata_goes_with_obs_and_only_a_named_column_is_the_target():
    X = cells(y=[0.5, 1.5, 2.5, 3.5])
    assert read("cells.zarr")["y"] is None
    for part, values, names in [
        ("layers/counts", 2 * X, ["G1", "G2", "G1"]),
        ("obsm/X_pca", X[:, :2], None),
        ("raw/X", X[:, :2], ["G1", "G2"]),
    ]:
        found = read(f"cells.zarr/{part}", target=["y"], id="_index")
        assert_array_equal(found["X"], values)
        assert (found["names"], found["id"][1], found["y"][1]) == (names, "b", 1.5)


@pytest.mark.slow
def test_repeated_gene_names_will_do_in_the_same_order(cli):
    cells(y=[0.5, 1.5, 2.5, 3.5])
    cli("fit nystrom-regressor cells.zarr m.zarr --target y --set kernel=rbf")
    assert cli("predict m.zarr cells.zarr/layers/counts p.csv").code == 0
    anndata.read_zarr("cells.zarr")[:, [1, 0, 2]].copy().write_zarr("other.zarr")
    assert "several columns named 'G1'" in cli("predict m.zarr other.zarr q.csv").err


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_big_endian_stores_are_read(zarr_format):
    group = zarr.create_group("d.zarr", zarr_format=zarr_format)
    matrix = sparse.csr_array(np.eye(3))
    group.create_group("X", attributes={"shape": [3, 3]})
    extra = {"serializer": zarr.codecs.BytesCodec(endian="big")} if zarr_format == 3 else {}
    arrays = {f"X/{name}": getattr(matrix, name) for name in ("data", "indices", "indptr")}
    for name, values in (arrays | {"id": np.arange(3)}).items():
        group.create_array(name, data=values.astype(values.dtype.newbyteorder(">")), **extra)
    found = read("d.zarr")
    assert_array_equal(found["X"], np.eye(3))
    assert as_csv({"id": found["id"]}) == b'"id"\n0\n1\n2\n'


def test_a_codec_that_is_not_installed_is_not_damage():
    zarr.create_array("a.zarr", data=np.ones((2, 2)), zarr_format=2)
    metadata = json.loads(Path("a.zarr/.zarray").read_text()) | {"compressor": {"id": "jpegxl"}}
    saved(json.dumps(metadata), "a.zarr/.zarray")
    with pytest.raises(OSError, match=r"needs a codec that is not installed.*jpegxl"):
        dxnv.open_dataset("a.zarr")


# Parquet and frames.


@pytest.mark.parametrize("first", [[], [None] * 300], ids=["no rows", "only nulls"])
def test_a_list_column_survives_a_first_part_that_does_not_show_it(first):
    lists = pa.list_(pa.float64())
    parquet("parts/0.parquet", a=pa.array([0.0] * len(first), "f8"), v=pa.array(first, lists))
    parquet("parts/1.parquet", a=[1.0] * 302, v=pa.array([None] * 300 + [[2, 3], [4, None]], lists))
    X = read("parts")["X"]
    assert_array_equal(X[-3:], [[1, NAN, NAN], [1, 2, 3], [1, 4, NAN]])
    assert len(X) == len(first) + 302


def test_a_column_of_later_files_alone_is_named():
    parquet("parts/0.parquet", a=[1.0])
    parquet("parts/1.parquet", a=[2.0], late=[3.0])
    with pytest.warns(UserWarning, match="'late', since only later files have it"):
        assert read("parts")["names"] == ["a"]


def test_a_linked_partition_is_read():
    parquet("real/0.parquet", a=[1.0, 2.0])
    os.mkdir("table")
    os.symlink(os.path.abspath("real"), "table/year=7")
    assert_array_equal(read("table")["X"], [[1, 7], [2, 7]])


def test_a_delta_table_is_read_only_if_no_file_was_removed():
    parquet("table/old.parquet", a=[1.0])
    os.mkdir("table/_delta_log")
    saved('{"add": {"path": "old.parquet"}}\n', "table/_delta_log/0.json")
    assert read("table")["X"].tolist() == [[1]]
    saved('{"remove": {"path": "old.parquet"}}\n', "table/_delta_log/1.json")
    for path in "table", "table/*.parquet":
        with pytest.raises(UserError, match="is a Delta table"):
            read(path)


def test_parquets_less_usual_types_keep_their_values():
    key = uuid.UUID(int=2**127 + 5)
    parquet(
        options={"use_deprecated_int96_timestamps": True, "store_schema": False},
        end=pa.array([datetime.datetime(9999, 12, 31)] * 2, pa.timestamp("us")),
        key=pa.ExtensionArray.from_storage(pa.uuid(), pa.array([key.bytes] * 2, pa.binary(16))),
        kind=[b"oak", b"ash"],
    )
    found = read("t.parquet", id="key", target=["kind"])
    assert (found["X"][0, 0], found["id"][0], found["y"][0]) == (2_932_896, str(key), "oak")


def test_a_list_of_maps_is_refused_by_its_name_until_it_is_dropped():
    parquet(a=[1.0], tags=pa.array([[[("k", 1)]]], pa.list_(pa.map_(pa.string(), pa.int32()))))
    with pytest.raises(UserError, match=r"'tags' holds list.*--drop"):
        read("t.parquet")
    with pytest.raises(UserError, match="'tags' holds list"):
        read("t.parquet", id="tags")
    assert read("t.parquet", drop=["tags"])["names"] == ["a"]


def test_a_pandas_index_is_no_feature_but_may_be_the_id():
    pd.DataFrame({"a": [0.5, 1.5]}, pd.Index([9, 4], name="key")).to_parquet("t.parquet")
    with pytest.warns(UserWarning, match="'key', since it is the data frame's index"):
        assert read("t.parquet")["names"] == ["a"]
    assert read("t.parquet", id="key")["id"].tolist() == [9, 4]


def test_a_categorical_of_numbers_is_categories():
    frame = pd.DataFrame({"zone": pd.Categorical([7, 8, 7, 9])})
    assert quick_model().fit(frame, [1, 2, 3, 4]).encoding_.features == [
        "zone=7",
        "zone=8",
        "zone=9",
    ]


def test_bins_are_categories_and_periods_are_dates():
    months = pd.period_range("1970-01", periods=30, freq="M")
    frame = pd.DataFrame({"bin": pd.cut(np.arange(30), [-1, 9, 30]), "month": months})
    model = quick_model().fit(frame, np.arange(30))
    assert model.encoding_.columns[0].categories == ["(-1, 9]", "(9, 30]"]
    plain = frame.assign(bin=frame["bin"].astype(str), month=months.to_timestamp())
    assert_allclose(model.predict(frame), model.predict(plain))
    plain.assign(month=months).to_parquet("t.parquet")
    assert read("t.parquet")["X"][:2, 2].tolist() == [0, 31]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_may_hold_text_lists_and_labels_with_nulls(library):
    vectors = np.random.default_rng(0).normal(size=(12, 2))
    columns = {"k": ["u", "v", None] * 4, "v": vectors.tolist(), "y": ["a", "b", None, "b"] * 3}
    frame = library(columns)
    model = dxnv.NystromClassifier(9, "rbf", 0.2, 0.01, selection="uniform", random_state=0)
    model.fit(library({name: columns[name] for name in "kv"}), frame["y"])
    assert (model.classes_.tolist(), model.n_labeled_) == (["a", "b"], 9)
    X = np.c_[np.tile(np.eye(3, 2), (4, 1)), vectors]
    assert_allclose(model.predict_proba(frame), model.predict_proba(X))
    with pytest.warns(UserWarning, match=r"is new.* 12 in 'k'"):
        model.predict(library(columns | {"k": ["w"] * 12}))


@pytest.mark.parametrize("other", [[0.5, 1.5, 2.5, 4], list("uvuv"), [True, False, True, True]])
def test_a_frames_column_needs_no_name(other):
    frame = pd.DataFrame({"a": [1.0, 2, 3, 5], "": other})
    named = frame.rename(columns={"": "b"})
    assert_allclose(*(quick_model().fit(one, one["a"]).predict(one) for one in (frame, named)))


def test_numbers_are_names_unless_they_only_count_the_columns():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=[400, 410, 420])
    model = quick_model().fit(frame, frame[400])
    expected = model.predict(frame.to_numpy())
    assert_allclose(model.predict(frame[[420, 400, 410]]), expected)
    assert_allclose(model.predict(frame.set_axis([1, 2, 3], axis=1)), expected)


# Doubts about a table.

PLOTS = "region,area,mass\n" + "".join(f"{'AB'[at % 2]},{10 + at},{2 * at}\n" for at in range(8))


@pytest.mark.filterwarnings("error")
def test_a_plain_table_gets_no_warning():
    assert len(read(saved(PLOTS), target=["mass"])["X"]) == 8


@pytest.mark.parametrize("other", ["köln", "Köln.", "Ｋöln"])  # noqa: RUF001
def test_two_spellings_of_a_category_are_one_and_match_a_models(cli, other):
    with pytest.warns(UserWarning, match=r"column 'town', some spellings were read as one"):
        found = read(saved(f"town\nKöln\n{other}\nBonn\nKöln\n"), header=True)
    assert found["X"].tolist() == [[0, 1], [0, 1], [1, 0], [0, 1]]
    saved("town\nKöln\nBonn\nKöln\n")
    cli("import t.csv d.zarr")
    assert read(saved(f"town\n{other}\n"), like="d.zarr")["X"].tolist() == [[0, 1]]


def test_an_accent_is_the_same_in_one_character_or_two():
    towns = ["Köln", unicodedata.normalize("NFD", "Köln"), "Bonn"]
    assert read(parquet(town=towns))["X"].tolist() == [[0, 1], [0, 1], [1, 0]]


@pytest.mark.parametrize("text", ["no such atom", "<{}.5"])
def test_numbers_among_mostly_messages_are_not_categories(text):
    values = [f"{3 + at / 7:.3f}" if at % 5 < 2 else text.format(at) for at in range(40)]
    saved("a,b\n" + "".join(f"1,{value}\n" for value in values))
    with pytest.raises(UserError, match=r"column 'b', the value on line 4.*--missing"):
        read("t.csv")
    assert (
        np.isnan(
            read("t.csv", missing=sorted({one for one in values if one[0] in "n<"}))["X"]
        ).sum()
        == 24
    )


def test_numbers_that_follow_a_megabyte_of_text_are_no_categories(shrink):
    shrink(first_text_bytes=100)
    saved("a,b\n" + "1,failed\n" * 30 + "".join(f"1,{at}.5\n" for at in range(12)))
    with pytest.raises(UserError, match=r"column 'b'.*'failed'.*--missing"):
        read("t.csv")


# Matrices, molecules and graphs.


@pytest.mark.parametrize("label", ["", " ", "nan "])
def test_libsvm_needs_no_labels(label):
    found = read(saved(f"{label}1:1 3:2\n{label}2:5 3:1\n{label}1:4\n", "t.svm"))
    assert (found["X"].tolist(), found["y"]) == ([[1, 0, 2], [0, 5, 1], [4, 0, 0]], None)
    with pytest.raises(UserError, match="blank lines"):
        read(saved("1:1 3:2\n\n2:5 3:1\n", "t.svm"))


def test_a_sparse_vector_is_no_matrix():
    sparse.save_npz("t.npz", sparse.csr_array(np.arange(3.0)))
    with pytest.raises(UserError, match="rows x columns"):
        read("t.npz")


CX = "C[C@H](N)[C@@H](C)O |&1:1,3|"


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("t.csv", '"CCCCCC","Z0"\n"CCO","Z1"\n', {"smiles": "1", "id": "2"}),
        ("t.csv", "CID,CanonicalSMILES\nZ0,CCCCCC\nZ1,CCO\n", {"id": "CID"}),
        ("t.smiles.csv", "id,smiles\nZ0,CCCCCC\nZ1,CCO\n", {"id": "id"}),
        ("t.smiles.tsv", "id\tsmiles\nZ0\tCCCCCC\nZ1\tCCO\n", {"id": "id"}),
        ("t.smi", f"{CX}\tZ0\nCCO\tZ1\n", {"id": "name"}),
        ("t.smi", f"{CX} Z0\nCCO  Z1\n", {"id": "name"}),
        ("t.smi", "CCCCCC Z0\t1\nCCO Z1\t0\n".replace(" ", "\t"), {"id": "name"}),
        ("t.smi", "smiles zinc_id y\nCCCCCC Z0 1\nCCO Z1 0\n", {"id": "zinc_id"}),
        ("t.smi", "CCCCCC\tZ0\tfrom smiles\nCCO\tZ1\t\n", {"id": "name"}),
        ("t.smi", "smiles zinc_id\nCCCCCC Z0\nCCO Z1\n", {"id": "name"}),
    ],
)
def test_every_molecule_keeps_its_row_and_its_id(name, content, options):
    found = read(saved(content, name), **options)
    assert (found["X"].tolist(), found["id"].tolist()) == ([0, 6, 9], ["Z0", "Z1"])


def test_a_model_of_molecules_reads_a_bare_list_of_them():
    like = dxnv.read(saved("smiles\nCC\n"))
    assert read(saved("CCCCCC\nCCO\nCN\n", "t.txt"), like=like)["X"].tolist() == [0, 6, 9, 11]


def test_the_other_columns_of_molecules_are_named_as_left_out():
    saved("smiles,temperature,note,y\nCC,280,x,1\n")
    with pytest.warns(UserWarning, match=r"Left out of .*: 'temperature', since .* alone\.$"):
        read("t.csv", target=["y"], drop=["note"])


def test_a_commented_table_is_no_graph():
    np.savetxt("t.txt", [[20, 1, 0.5], [21, 2, 0.25]], "%g", header="age rooms share")
    assert read("t.txt")["names"] == ["age", "rooms", "share"]
    np.savetxt("t.txt", [[20, 1], [21, 2]], "%g", header="age rooms")
    with pytest.raises(UserError, match=r"could be an edge list or a table.*--format"):
        read("t.txt")
    assert read("t.txt", format="csv")["names"] == ["age", "rooms"]
    assert read(saved("# FromNodeId ToNodeId Sign\n0 1 -1\n", "t.txt"))["X"].tolist() == [0, 2]


def write_sdf(path):
    with Chem.SDWriter(path) as writer:
        writer.write(Chem.MolFromSmiles("CCO"))


def write_mtx(path):
    with gzip.open(path, "wb") as file:
        scipy.io.mmwrite(file, sparse.eye_array(3))


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (write_sdf, "SDF"),
        (write_mtx, "Matrix Market"),
        (lambda path: saved("% bip unweighted\n1 1\n1 2\n", path), "bipartite KONECT"),
        (lambda path: anndata.AnnData(np.eye(2)).write_h5ad(path), "HDF5"),
        (lambda path: pa.feather.write_feather(pa.table({"a": [1]}), path), "Feather"),
        (lambda path: pd.DataFrame({"a": [1]}).to_orc(path), "ORC"),
        (lambda path: pd.DataFrame({"a": [1]}).to_pickle(path), "pickle"),
        (lambda path: pd.DataFrame({"a": [1]}).to_stata(path, version=118), "Stata"),
        (lambda path: pd.DataFrame({"a": [1]}).to_json(path, orient="records"), "JSON"),
        (lambda path: scipy.io.savemat(path, {"X": np.eye(2)}, appendmat=False), "MATLAB"),
        (lambda path: xr.Dataset({"a": 1}).to_netcdf(path, engine="scipy"), "NetCDF"),
    ],
)
def test_a_format_that_is_not_read_is_refused_by_its_name(write, name):
    write("file")
    for attempt in read, dxnv.read_graphs, lambda path: read(saved(PLOTS), labels=[path]):
        with pytest.raises(UserError, match=f"file is .*{name}.*, which dxnv does not read. [A-Z]"):
            attempt("file")
