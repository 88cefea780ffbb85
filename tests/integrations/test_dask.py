"""On a real cluster of two worker processes, on loopback."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import distributed
import numpy as np
import pandas as pd
import psutil
import pytest
from clusters import two_workers
from helpers import Internals, filled, run_script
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
    return [client.who_has([shard])[shard.key] for shard in Internals(index).shards]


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


def test_a_client_need_not_be_the_default_one(client):
    run_script(f"""
        from distributed import Client
        with Client({client.scheduler.address!r}, set_as_default=False) as own:
            with wn.ShardedIndex.from_array(np.eye(4), device="cpu", client=own) as index:
                assert index.search([0, 0, 1, 0], 1).ids == [2]
    """)


def test_shards_keep_names_narrow_floats_and_padding_right(client):
    frame, attributes = pd.DataFrame(np.eye(2), columns=["x", "y"]), {"p": np.float32([0.1, 0.5])}
    with wn.ShardedIndex.from_array(
        frame, [5, -1], attributes=attributes, device="cpu", client=client
    ) as index:
        assert index.search(frame, 2, where=[{"p": 0.1}, {"p": 9}]).ids.tolist() == [[5], [-(2**63)]]
        with pytest.raises(wn.InputError, match="another order"):
            index.search(frame[["y", "x"]], 1)
        with pytest.raises(wn.InputError, match="definite order"):
            index.get_attributes({5, -1})


@pytest.mark.parametrize("kind", ["flat", "ivf", "quantized"])
def test_shards_of_any_kind_take_attributes_and_filters(client, kind):
    attributes = {"tenant": [f"t{i % 7}" for i in range(300)] + ["last"], "n": da.arange(301, chunks=50)}
    every = {"flat": {}, "ivf": {"nprobe": 999}, "quantized": {"nprobe": 999, "rescore": 999}}[kind]
    options = {} if kind == "flat" else {"index_options": {"n_list": 5}, "recall": 0.9}
    whole = wn.FlatIndex(4, device="cpu")
    whole.add(X, attributes=attributes)
    with wn.ShardedIndex.from_array(X, attributes=attributes, kind=kind, device="cpu", **options) as index:
        key = Internals(index).shards[0].key  # A value that Dask could take for a task
        for where in (
            {"tenant": {"$in": ("t1", key)}, "n": {"$gte": 100}},
            {"tenant": "last"},
            [{"tenant": "last"}, {"n": {"$in": [0, 1, 299]}}, {"tenant": "none"}],
        ):
            assert_same(index.search(X[:3], 9, where=where, **every), whole.search(X[:3], 9, where=where))
        assert index.get_attributes([[300, 8]])["tenant"].tolist() == [["last", "t1"]]
        assert index.get_attributes(0) == {"tenant": "t0", "n": 0}
        with pytest.raises(KeyError, match="301"):
            index.get_attributes([0, 301])
        with pytest.raises(wn.InputError, match="no attribute 'm'"):
            index.search(X[0], 1, where={"m": 1})
        if kind != "flat":
            recall = np.mean(index.search(X, 10).scores <= whole.search(X, 10).scores[:, -1:] + 1e-4)
            assert 0.85 < recall < 1
        if kind != "quantized":
            with pytest.raises(wn.InputError, match="No shard of this index takes rescore"):
                index.search(X[0], 1, rescore=2)


def test_files_may_differ_in_their_attributes_but_not_in_their_types(client, tmp_path):
    for row, attributes in enumerate([{"a": 1}, {"a": 1.5, "b": "x"}, {"b": True}]):
        with wn.FlatIndex(1, device="cpu") as shard:
            shard.add([row], [row], attributes=attributes)
            shard.save(tmp_path / str(row))
    with wn.ShardedIndex.from_files([tmp_path / "0", tmp_path / "1"], device="cpu") as index:
        assert index.attribute_types == {"a": "float", "b": "string"}
        assert index.search([0], 5, where={"b": {"$ne": "x"}}).ids.tolist() == [0]
    with pytest.raises(wn.InputError, match="'b' holds strings"):
        wn.ShardedIndex.from_files(sorted(tmp_path.iterdir()), device="cpu")
    for options, message in [({"kind": "graph"}, "kind must be"), ({"recall": 0.9}, "Flat shards are exact")]:
        with pytest.raises(wn.InputError, match=message):
            wn.ShardedIndex.from_array(X, **options)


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


@contextmanager
def occupied(client, worker):
    """Keeps the worker's only thread busy."""
    started, finish = distributed.Event(client=client), distributed.Event(client=client)
    task = client.submit(lambda: (started.set(), finish.wait()), workers=[worker], pure=False)
    started.wait()
    try:
        yield
    finally:
        finish.set()
        task.release()


def wait_for_a_search_on(client, worker):
    while not any("search" in str(key) for key in client.processing([worker])[worker]):
        time.sleep(0.01)


def test_a_search_waits_for_a_busy_worker_and_moves_no_shard(client):
    def offer_for_stealing(dask_scheduler, worker):
        for task in dask_scheduler.workers[worker].processing:
            task.prefix.duration_average = 100
            dask_scheduler.extensions["stealing"].recalculate_cost(task)
        dask_scheduler.extensions["stealing"].balance()
        return len(dask_scheduler.extensions["stealing"].in_flight)

    with wn.ShardedIndex.from_array(X, device="cpu", timeout=30) as index, ThreadPoolExecutor(1) as pool:
        [[busy], [other]] = before = holders(client, index)
        with occupied(client, busy):
            search = pool.submit(index.search, X[:5], 3)
            wait_for_a_search_on(client, busy)
            while client.processing([other])[other]:
                time.sleep(0.01)
            assert client.run_on_scheduler(offer_for_stealing, worker=busy) == 0 and not search.done()
        assert_same(search.result(), filled(X, device="cpu").search(X[:5], 3))
        assert holders(client, index) == before


def test_a_worker_that_stays_busy_is_a_timeout(client):
    with wn.ShardedIndex.from_array(X, device="cpu") as index:
        index._timeout = 0.5
        with occupied(client, holders(client, index)[0][0]), pytest.raises(wn.GpuTimeoutError):
            index.search(X[0], 1)


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_a_retired_workers_shard_opens_on_another(device):
    with two_workers() as client, wn.ShardedIndex.from_array(X, device=device, timeout=30) as index:
        [retired], staying = holders(client, index)
        expected = index.search(X[:5], 3)
        with ThreadPoolExecutor(1) as pool:
            retiring = pool.submit(client.retire_workers, [retired])
            try:
                assert retired in retiring.result(30)
            finally:
                if not retiring.done():
                    client.cluster.close()
        assert holders(client, index) == [staying, staying]
        assert_same(index.search(X[:5], 3), expected)


def test_a_shard_can_be_unpickled_and_pickled_again_outside_a_task(client):
    def spill(dask_worker):
        data = dask_worker.data
        for _ in range(2):
            while data.fast:
                data.evict()
            shards = [each for each in map(data.get, list(data)) if type(each).__name__ == "Shard"]
        return len(shards)

    with wn.ShardedIndex.from_array(X, device="cpu", timeout=30) as index:
        expected = index.search(X[:5], 3)
        assert all(client.run(spill).values())
        assert_same(index.search(X[:5], 3), expected)


@pytest.mark.linux
def test_a_search_outlives_the_worker_that_it_waits_for_or_says_why_not(tmp_path):
    save_shard(path := tmp_path / "shard", X, None)
    with two_workers() as client, ThreadPoolExecutor(1) as pool:
        lasting = wn.ShardedIndex.from_array(X, device="cpu", timeout=60)
        doomed = wn.ShardedIndex.from_files([path], device="cpu", timeout=60)
        path.unlink()
        [victim] = holders(client, doomed)[0]
        with occupied(client, victim):
            search = pool.submit(lasting.search, X[:5], 3)
            wait_for_a_search_on(client, victim)
            os.kill(client.run(os.getpid, workers=[victim])[victim], signal.SIGKILL)
            assert_same(search.result(), filled(X, device="cpu").search(X[:5], 3))
        with pytest.raises(FileNotFoundError):
            doomed.search(X[0], 1)


@pytest.mark.linux
def test_a_call_that_crashes_its_workers_is_given_up(monkeypatch):
    monkeypatch.setattr("wgpu_native_ffi.integrations.shard_call.MAX_ATTEMPTS", 1)
    with two_workers(), wn.ShardedIndex.from_array(X, shards=1, device="cpu", timeout=60) as index:
        with pytest.raises(wn.StateError, match="worker was lost"):
            Internals(index).ask(lambda shard: os.kill(os.getpid(), signal.SIGKILL))
        assert index.search(X[7], 1).scores == [0]


@pytest.mark.linux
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
