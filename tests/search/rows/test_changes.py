"""Every change is a record that raises the table's version, and what is derived catches up with it."""

import pickle

import numpy as np
import pytest
from helpers import Internals, filled

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.rows import ids
from wgpu_native_ffi.search.rows.version import Derived, Version


def change_in_every_way(index, x):
    """Yield after each change."""
    yield index.add(x[:40], attributes={"group": np.arange(40) % 4})
    yield index.upsert(x[40:42], [3, 90])
    yield index.set_attributes([5, 6], {"group": 3})
    yield index.remove([7, 1000], missing_ok=True)
    yield index.remove(where={"group": {"$gt": 1}})  # So many that it compacts
    yield index.add(x[42:])


@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.IvfIndex, wn.QuantizedIndex])
def test_the_same_records_give_an_equal_table(engine, random, tmp_path, kind):
    x = random.standard_normal((50, 4))
    with kind(4, device=engine) as index:
        if kind is not wn.FlatIndex:
            index.train(centroids=x[:3])
        index.persist(tmp_path)
        versions = [Internals(index).ids.version for _ in change_in_every_way(index, x)]
        assert len(set(versions)) == 6 and versions == sorted(versions)
        assert len({version.epoch for version in versions}) == 2
        with wn.open_index(tmp_path, read_only=True, device=engine) as copy:
            assert pickle.dumps(copy) == pickle.dumps(index)


def test_what_is_derived_starts_afresh_in_a_new_epoch_and_after_a_failure():
    class Noting(Derived):
        def _catch_up(self, old, new):
            self.old = old
            if new.size == 9:
                raise KeyboardInterrupt

    derived = Noting()
    first = Version.start_epoch(1)
    derived.sync(first)
    assert derived.old is None and derived.is_current(first._replace(edits=1))
    assert not derived.is_current(first._replace(size=2)) and not derived.is_current(Version.start_epoch(1))
    with pytest.raises(KeyboardInterrupt):
        derived.sync(first._replace(size=9))
    assert derived.old == first and not derived.is_current(first)
    for version in (first, Version.start_epoch(1)):
        derived.sync(version)
        assert derived.old is None and derived.is_current(version)


@pytest.mark.parametrize("logged", [0, 3, 100])
def test_masks_are_right_however_little_the_log_remembers(engine, monkeypatch, logged):
    monkeypatch.setattr(ids, "MAX_LOGGED_EDITS", logged)
    index = filled(np.arange(100.0)[:, None], device=engine)
    index.set_attributes(range(100), {"on": True})
    chosen = index.filter(range(50))
    for row in range(0, 20, 2):
        index.remove(row)
        index.set_attributes(row + 1, {"on": False})
        assert index.search([0], 1).ids == [1]
        if row % 6 == 0:
            assert index.search([0], 1, where={"on": True}, allow=chosen).ids == [row + 2]
