"""On a real cluster of two worker processes, on loopback."""

import os
import signal
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import pytest
from clusters import two_workers
from helpers import filled
from oracle import assert_same

import wgpu_native_ffi as wn

X = np.random.default_rng(0).integers(-2, 3, (301, 4)).astype(np.float32)  # With many ties


@pytest.fixture(scope="module")
def client():
    with two_workers() as client:
        yield client


def test_the_cluster_listens_on_loopback_alone(client):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def save_shard(path, rows, ids):
    with wn.FlatIndex(np.shape(rows)[-1], device="cpu") as shard:
        shard.add(rows, ids)
        shard.save(path)


def holders(client, index):
    return [client.who_has([shard])[shard.key] for shard in index._shards]


@pytest.mark.parametrize(("metric", "device"), [("dot", "cpu"), ("euclidean", "webgpu")])
def test_answers_are_a_flat_indexs_ties_included_and_the_shards_stay(client, metric, device):
    flat, array = filled(X, metric, device), da.from_array(X, chunks=(40, 3))
    with wn.ShardedIndex.from_array(array, metric=metric, device=device, client=client) as index:
        before = holders(client, index)
        for queries, k in [(X[:20], 9), (X[0], 400), (X[:2], 0)]:
            assert_same(index.search(queries, k), flat.search(queries, k))
        assert len(index) == 301 and holders(client, index) == before and before[0] != before[1]
        assert all(("cpu" if device == "cpu" else "Device") in each for each in index.devices)
    with pytest.raises(wn.StateError, match="closed"):
        index.search(X[0], 1)


def test_saved_shards_and_string_ids(client, tmp_path):
    ids, paths = [f"row {i}" for i in range(301)], [tmp_path / name for name in "abc"]
    for path, part in zip(paths, (slice(0, 100), slice(0, 0), slice(100, None)), strict=True):
        save_shard(path, X[part], ids[part])
    whole = wn.FlatIndex(4, device="cpu")
    whole.add(X, ids)
    for index in (
        wn.ShardedIndex.from_files(paths, device="cpu"),
        wn.ShardedIndex.from_array(X, ids, shards=5, device="cpu"),
    ):
        assert_same(index.search(X[:9], 7), whole.search(X[:9], 7))
    filled(np.eye(3), device="cpu").save(paths[1])
    with pytest.raises(wn.InputError, match="differ in their dim"):
        wn.ShardedIndex.from_files(paths, device="cpu")


@pytest.mark.parametrize("kind", [int, str])
def test_saved_shards_may_interleave_their_ids_but_share_none(client, tmp_path, kind):
    for name, ids in {"odd": [1, 3, 5], "even": [2, 4, 6], "later": [7, 5, 8]}.items():
        save_shard(tmp_path / name, np.array(ids)[:, None], [*map(kind, ids)])
    with wn.ShardedIndex.from_files([tmp_path / "odd", tmp_path / "even"], device="cpu") as index:
        assert index.search([0], 4).ids.tolist() == [*map(kind, [1, 2, 3, 4])]
    with pytest.raises(wn.InputError, match=r"same id\. The id '?5"):
        wn.ShardedIndex.from_files([tmp_path / "later", tmp_path / "odd"], device="cpu")


@pytest.mark.software
def test_each_worker_of_a_host_takes_its_own_adapter(tmp_path):
    driver = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    (copy := tmp_path / "copy.json").write_text(driver.read_text())  # The loader then lists it twice.
    with (
        two_workers(VK_DRIVER_FILES=f"{driver}:{copy}", WGPU_NATIVE_FFI_DEVICE="webgpu") as client,
        wn.ShardedIndex.from_array(X, client=client) as index,
    ):
        assert sorted(each[-9:] for each in index.devices) == ["adapter 0", "adapter 1"]
        assert index.search(X[7], 1).scores == [0]


def test_bad_input_raises_on_the_client(client):
    with pytest.raises(wn.InputError, match=r"starts at row 150, vectors: row 150 \(id 300"):
        wn.ShardedIndex.from_array(np.where(np.arange(301)[:, None] == 300, np.nan, X), device="cpu")
    with pytest.raises(wn.InputError, match="more than once"):
        wn.ShardedIndex.from_array(X, [1] * 301, device="cpu")
    with pytest.raises(wn.DimensionMismatchError, match="301 vectors need as many ids"):
        wn.ShardedIndex.from_array(X, range(10**15), device="cpu")
    with pytest.raises(wn.DimensionMismatchError):
        wn.ShardedIndex.from_array(X[0], device="cpu")
    with pytest.raises(wn.InputError, match="list of one or more"):
        wn.ShardedIndex.from_files("one file")
    for option in ({"timeout": 0}, {"vram_budget": 0}, {"shards": 0}, {"device": "cuda"}):
        with pytest.raises(wn.InputError, match=f"{next(iter(option))} must be"):
            wn.ShardedIndex.from_array(X, **option)


def test_a_killed_workers_shard_is_made_again_or_the_call_raises(client, tmp_path):
    flat, paths = filled(X, device="webgpu"), [tmp_path / name for name in "ab"]
    for i, path in enumerate(paths):
        save_shard(path, X[i], i)
    lasting = wn.ShardedIndex.from_array(da.from_array(X, chunks=50), device="webgpu", timeout=60)
    doomed = wn.ShardedIndex.from_files(paths, device="cpu", timeout=60)
    for path in paths:
        flat.save(path)
    [victim] = holders(client, lasting)[0]
    os.kill(client.run(os.getpid, workers=[victim])[victim], signal.SIGKILL)
    assert_same(lasting.search(X[:20], 9), flat.search(X[:20], 9))
    with pytest.raises(wn.StateError, match="source has changed"):
        doomed.search(X[0], 1)
