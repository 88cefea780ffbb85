"""A change to the LangChain store is whole or absent, after an interrupt at any line or on a full disk."""

import itertools
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from helpers import rewrite, run_script, run_until_line
from langchain_core.embeddings import Embeddings

import wgpu_native_ffi as wn
from wgpu_native_ffi.integrations.langchain import WgpuVectorStore


class Numbers(Embeddings):
    def embed_query(self, text):
        return [float(text.split()[0]), 1.0]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def contents(store):
    """What the store shows by id, and to each tenant's search."""
    by_id = [(found.id, found.page_content, found.metadata) for found in store.get_by_ids([*"abdn"])]
    hits = [store.similarity_search_with_score("0", 9, filter={"tenant": tenant}) for tenant in "ab"]
    return by_id, [[(found.id, found.page_content, score) for found, score in own] for own in hits]


def new_store(device, kind):
    index = None
    if kind not in ("flat", "empty"):
        index = kind(2, device=device)
        index.train(centroids=[[0, 0]])
    store = WgpuVectorStore(Numbers(), index=index, metric="l2", device=device)
    if kind != "empty":
        store.add_texts(["1 a", "2 b", "3 of a"], [{"tenant": tenant} for tenant in "aba"], ids=[*"abd"])
    return store


STORE_MODULES = ("wgpu_native_ffi.in", "wgpu_native_ffi.search", "wgpu_native_ffi._util.closing")
CHANGES = {
    "replace": lambda store: store.add_texts(["4 of b", "5 new"], [{"tenant": "b"}] * 2, ids=[*"dn"]),
    "delete": lambda store: store.delete(filter={"tenant": "a"}),
}


@pytest.mark.parametrize(
    ("device", "kind", "change"),
    [
        ("cpu", "empty", "replace"),
        ("cpu", "flat", "replace"),
        ("cpu", "flat", "delete"),
        ("cpu", wn.QuantizedIndex, "delete"),
        ("webgpu", "flat", "delete"),
    ],
)
def test_an_interrupt_at_any_line_leaves_the_change_whole_or_absent(tmp_path, device, kind, change):
    with new_store(device, kind) as store:
        before = contents(store)
        CHANGES[change](store)
        after = contents(store)
    outcomes = []
    for line in itertools.count(0, 1 if device == "cpu" else 5):
        with new_store(device, kind) as store:
            if not run_until_line(lambda: CHANGES[change](store), line, STORE_MODULES):
                break
            outcomes.append(shown := contents(store))
            assert shown in (before, after), line
            # A later change, which takes the same row numbers, must not bring the failed one to light.
            store.add_texts(["9 other", "9 more"], [{"tenant": "c"}] * 2, ids=["y", "z"])
            assert contents(store) == shown, line
            if line % 20 == 0:
                store.save(tmp_path / "store")
                with WgpuVectorStore.load(tmp_path / "store", Numbers(), device="cpu") as loaded:
                    assert contents(loaded) == shown, line
    assert before in outcomes and after in outcomes


@pytest.mark.linux
def test_a_full_disk_changes_nothing(tmp_path):
    run_script(f"""
        import resource
        from langchain_core.embeddings import DeterministicFakeEmbedding
        from wgpu_native_ffi.integrations.langchain import WgpuVectorStore

        def allow(size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

        def shown(store, tenant):
            hits = store.similarity_search("x", 999, filter={{"tenant": tenant}})
            return sorted({{hit.page_content[0] for hit in hits}}), len(hits)

        embedding, ids = DeterministicFakeEmbedding(size=2), [*map(str, range(60))]
        # As on a full disk, the database's file can be overwritten but cannot grow much.
        # With a limit of 0 it cannot even be overwritten, so it is read only once there is room again.
        for size, limit in [(10, 150_000), (10, 10**6), (10**4, 10**6), (10**5, 7 * 10**6), (10**4, 0)]:
            store = WgpuVectorStore(embedding, device="cpu")
            store.add_texts(["a" * size] * 60, [{{"tenant": "a"}}] * 60, ids=ids)
            allow(limit)
            with pytest.raises(OSError, match="temporary file"):
                store.add_texts(["b" * 10**5] * 60, [{{"tenant": "b"}}] * 60, ids=ids)
            allow(limit or resource.RLIM_INFINITY)
            assert (shown(store, "a"), shown(store, "b")) == ((["a"], 60), ([], 0))
            store.delete(ids[:50])
            assert shown(store, "a") == (["a"], 10) and store.get_by_ids(ids[:50]) == []
            allow(resource.RLIM_INFINITY)
            store.save(path := {str(tmp_path / "store")!r})
            store = WgpuVectorStore.load(path, embedding, device="cpu")
            assert (shown(store, "a"), shown(store, "b")) == ((["a"], 10), ([], 0))
    """)


def test_rebuilding_the_index_does_not_bring_a_failed_change_to_light():
    with new_store("cpu", wn.IvfIndex) as store:
        before, index = contents(store), store.index
        with pytest.raises(wn.InputError, match="row 0"):
            store.add_texts(["nan of b"], [{"tenant": "b"}], ids=["d"])
        index.build(index.get(index.ids), index.ids, attributes=index.get_attributes(index.ids))
        assert contents(store) == before


def test_a_saved_store_has_no_trace_of_replaced_or_deleted_text(tmp_path):
    with new_store("cpu", "flat") as store:
        store.add_texts(["7 first secret", "8 second secret"], ids=["x", "y"])
        store.add_texts(["7"], ids=["x"])
        store.delete(["y"])
        store.save(tmp_path / "store")
    assert b"secret" not in (tmp_path / "store").read_bytes()


def test_a_file_whose_documents_and_rows_differ_shows_those_that_have_both(tmp_path):
    with new_store("cpu", "flat") as store:
        store.save(path := tmp_path / "store")
    with np.load(path) as arrays:
        (tmp_path / "db").write_bytes(arrays["documents"].tobytes())
    with closing(sqlite3.connect(tmp_path / "db")) as database, database:
        database.execute("UPDATE documents SET id = 'n' WHERE id = 'd'")
    rewrite(path, documents=np.fromfile(tmp_path / "db", np.uint8))
    with WgpuVectorStore.load(path, Numbers(), device="cpu") as store:
        assert [found.id for found in store.get_by_ids([*"abdn"])] == ["a", "b"] == store.index.ids.tolist()
