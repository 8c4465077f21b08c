"""The stored schema: its tables are complete, and a store that differs from them is refused."""

import io
from dataclasses import fields

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import dxnv
from dxnv.estimators.falk.cell_store import CELL_ATTRIBUTES, STORED_SVMS
from dxnv.estimators.falk.routing import Cell
from dxnv.jobs.model_format import SCHEMA
from dxnv.storage.graph_store import STORED_GRAPHS
from dxnv.storage.integrity import FORMAT_VERSIONS, STORED_MANIFEST
from dxnv.storage.leases import STORED_HOLDER
from dxnv.storage.staging import Destination
from dxnv.storage.stores import Store
from dxnv.storage.writers import writing
from tests.support.stores import FAST, problem

X, TRUTH, Y = problem(300, 100)
TABLES = [*SCHEMA.values(), STORED_SVMS, STORED_GRAPHS, STORED_MANIFEST, STORED_HOLDER]


def saved_with_edit(model, folder, edit):
    """A store with sound checksums, as a faulty writer leaves it, after `edit(record, arrays)`."""
    dxnv.save(model, folder / "sound")
    sound = Store.open(str(folder / "sound"))
    record = {name: sound.attributes[name] for name in sound.manifest.attributes}
    arrays = {name: sound.array(name)[:] for name in sound.manifest.arrays}
    edit(record, arrays)
    with writing(Destination.claim(folder / "edited", "model", overwrite=False)) as store:
        store.attributes.update(record)
        for name, values in arrays.items():
            store.put(name, values)
    return folder / "edited"


@pytest.fixture(scope="module")
def regressor():
    return dxnv.XNVRegressor(**FAST).fit(X, Y)


@pytest.mark.parametrize("stored", TABLES, ids=lambda stored: stored.cls.__name__)
def test_each_field_of_a_stored_class_has_one_key(stored):
    assert sorted(stored.attributes.values()) == sorted(one.name for one in fields(stored.cls))


def test_each_field_of_a_cell_has_one_key():
    assert {*CELL_ATTRIBUTES.values(), "svms"} == {one.name for one in fields(Cell)}
    assert len(CELL_ATTRIBUTES | STORED_SVMS.attributes) == 16


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda fitted: fitted.pop("alpha_"), "XNVRegressor in .*edited .* lacks 'alpha_'"),
        # This field has a default, so the model would otherwise load without its intervals.
        (lambda fitted: fitted["predictor_"].pop("spread"), "'regression' in .* lacks 'spread'"),
        (lambda fitted: fitted["novelty_"].update(shift=1), "'shift', which this dxnv does not"),
    ],
)
def test_a_model_that_differs_from_the_schema_is_refused(tmp_path, regressor, edit, message):
    path = saved_with_edit(regressor, tmp_path, lambda record, arrays: edit(record["fitted"]))
    with pytest.raises(ValueError, match=message):
        dxnv.load(path)


def test_a_cell_that_lacks_an_array_is_refused(tmp_path):
    def edit(record, arrays):
        (name,) = [name for name in arrays if ".cells." in name]
        cell, file = dict(np.load(io.BytesIO(arrays[name].tobytes()))), io.BytesIO()
        del cell["winners"]
        np.savez(file, **cell)
        arrays[name] = np.frombuffer(file.getbuffer(), "u1")

    path = saved_with_edit(dxnv.FaLKRegressor(40).fit(X, TRUTH), tmp_path, edit)
    with pytest.raises(ValueError, match=r"cells\.0 is incomplete: it lacks 'winners'"):
        dxnv.load(path)


def test_a_loaded_model_is_stored_again_unchanged(tmp_path, regressor):
    dxnv.save(regressor, tmp_path / "before")
    dxnv.save(dxnv.load(tmp_path / "before"), tmp_path / "after")
    before, after = ((tmp_path / name / "zarr.json").read_bytes() for name in ("before", "after"))
    assert after == before


def test_an_attribute_that_the_user_added_is_kept(tmp_path):
    model = dxnv.NystromFeatures(5).fit(X)
    model.sites_ = np.arange(3)
    dxnv.save(model, tmp_path / "m")
    assert_array_equal(dxnv.load(tmp_path / "m").sites_, [0, 1, 2])


def test_a_model_that_would_not_load_is_not_saved(tmp_path):
    model = dxnv.NystromFeatures(5).fit(X)
    del model.features_
    with pytest.raises(ValueError, match="NystromFeatures is incomplete: it lacks 'features_'"):
        dxnv.save(model, tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_a_new_version_of_one_kind_leaves_the_others_readable(cli, regressor, monkeypatch):
    with monkeypatch.context() as later:
        later.setitem(FORMAT_VERSIONS, "model", 5)
        dxnv.save(regressor, "m.zarr")
        assert cli("generate regression d.zarr --rows 20").code == 0
    assert zarr.open_group("d.zarr").attrs["dxnv"]["format_version"] == 1
    assert len(dxnv.open_dataset("d.zarr")[0]) == 20
    with pytest.raises(ValueError, match="has format version 5, and this dxnv reads up to 4"):
        dxnv.load("m.zarr")


def test_a_kind_of_store_from_a_later_version_is_refused(cli, monkeypatch):
    with monkeypatch.context() as later:
        later.setitem(FORMAT_VERSIONS, "atlas", 1)
        with writing(Destination.claim("a.zarr", "atlas", overwrite=False)):
            pass
    assert "store, which this dxnv does not know. Upgrade dxnv" in cli("inspect a.zarr").err
