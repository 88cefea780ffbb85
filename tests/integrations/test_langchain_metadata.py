"""The LangChain store with real metadata, given vectors, async models and a folder."""

import asyncio
import datetime as dt
import os
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run_script
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings

import wgpu_native_ffi as wn
from wgpu_native_ffi.integrations.langchain import WgpuVectorStore


class Line(Embeddings):
    """A text starts with its place on a line. It notes the names of the methods that are called."""

    def __init__(self):
        self.calls = []

    def embed_query(self, text, method="embed_query"):
        self.calls.append(method)
        return [float(text.split()[0])]

    def embed_documents(self, texts, method="embed_documents"):
        return [self.embed_query(text, method) for text in texts]

    async def aembed_query(self, text):
        return self.embed_query(text, "async")

    async def aembed_documents(self, texts):
        return self.embed_documents(texts, "async")


AWARE = dt.datetime(2024, 5, 6, 12, tzinfo=dt.timezone(dt.timedelta(hours=2)))
METADATA = [
    {"v": 1, "tag": "open", "at": AWARE, "source": {"page": 3, "box": [1, 2], "seen": [dt.date(2020, 1, 2)]}},
    {"v": "1", "tag": ["secret", "hr"], "day": dt.date(2024, 5, 6), "source": {"page": "iv"}},
    {"v": True, "tag": [], "at": "2024-05-06T12:00:00", "source": "web", "large": 2**70},
    {"v": 1.5, "tag": None, "day": dt.datetime(2024, 5, 6, 1), "a.b": 1, "a": {"b": 2}},
    {"v": 2**62, "": {"": 0}, "$digest": "mine"},
]


def new_store(**options):
    return WgpuVectorStore(Line(), metric="l2", device="cpu", **options)


def filled(**options):
    store = new_store(**options)
    for place, metadata in enumerate(METADATA):
        store.add_texts([str(place)], [metadata], ids=["abcde"[place]])
    return store


def found(store, where=None, **options):
    return "".join(document.id for document in store.similarity_search("0", 9, filter=where, **options))


def assert_metadata_works(store):
    documents = store.get_by_ids([*"abcde"])
    assert [document.metadata for document in documents] == METADATA
    assert documents[0].metadata["at"].utcoffset() == AWARE.utcoffset()
    for where, ids in [
        ({"v": 1}, "a"),
        ({"v": "1"}, "b"),
        ({"v": True}, "c"),
        ({"v": {"$gt": 1}}, "de"),
        ({"v": 2**62 + 1}, ""),
        ({"v": {"$nin": ["1", 1.5]}}, "ace"),
        ({"tag": {"$nin": ["secret"]}}, "acde"),
        ({"tag": {"$in": ["open", "hr"]}}, "ab"),
        ({"tag": {"$all": ["hr", "secret"]}}, "b"),
        ({"tag": {"$exists": False}}, "de"),
        ({"at": {"$gte": AWARE.astimezone(dt.UTC)}}, "a"),
        ({"day": {"$gt": dt.date(2024, 5, 6)}}, "d"),
        ({"source.page": {"$ne": "iv"}}, "acde"),
        ({"source": "web"}, "c"),
        ({"unseen": 1}, ""),
        ({"unseen": {"$ne": 1}}, "abcde"),
    ]:
        assert found(store, where) == ids, where
    for key in ("source.box", "source.box.x", "large", "a.b"):
        for call in (partial(found, store), lambda where: store.delete(filter=where)):
            with pytest.raises(wn.InputError, match="cannot be compared in the document"):
                call({key: {"$ne": 1}})
    with pytest.raises(wn.InputError, match="cannot be compared in the document 'a'"):
        found(store, {"source": {"$exists": False}})
    with pytest.raises(wn.InputError, match="holds naive datetimes"):
        found(store, {"day": AWARE})


def test_any_json_and_dates_come_back_and_can_be_filtered(tmp_path):
    with filled(path=tmp_path / "folder") as store:
        assert_metadata_works(store)
        assert not any(name.startswith("$") for name in store.index.get_attributes("a"))
        store.save(tmp_path / "file")
    with new_store(path=tmp_path / "folder") as store:
        assert_metadata_works(store)
        store.add_texts(["0"], ids=["a"])
        assert found(store, {"source": {"$exists": True}}) == "bc" and found(store, {"source.box": 1}) == ""
    with WgpuVectorStore.load(tmp_path / "file", Line(), device="cpu") as store:
        assert_metadata_works(store)


def test_a_stored_folder_of_version_1_still_opens(tmp_path):
    released = Path(__file__).parents[1] / "search/files/released/langchain-folder-1"
    with new_store(path=shutil.copytree(released, tmp_path / "store")) as store:
        assert_metadata_works(store)


def test_values_from_numpy_and_pandas():
    given = {
        "a": np.float32(0.1),
        "b": np.array(["x"]),
        "c": pd.Timestamp(AWARE),
        "d": np.datetime64("2020"),
        "e": pd.NaT,
    }
    with new_store() as store:
        store.add_texts(["0"], [given], ids=["a"])
        plain = {"a": float(given["a"]), "b": ["x"], "c": AWARE, "d": dt.datetime(2020, 1, 1), "e": None}
        assert store.get_by_ids(["a"])[0].metadata == plain
        assert found(store, {"a": 0.1, "b": "x", "c": AWARE, "d": dt.date(2020, 1, 1)}) == "a"


def test_keys_beyond_the_limit_or_outside_filterable_are_stored_and_their_filters_refused():
    metadata = {"votes": {f"user {number}": number for number in range(300)}}
    for options, indexed_key, message in [
        ({}, "votes.user 7", "at most 256"),
        ({"filterable": ["votes.user 7"]}, "votes.user 7", "not among those of filterable"),
    ]:
        with new_store(**options) as store:
            store.add_texts(["0"], [metadata], ids=["a"])
            assert store.get_by_ids(["a"])[0].metadata == metadata and found(store, {indexed_key: 7}) == "a"
            with pytest.raises(wn.InputError, match=message):
                found(store, {"votes.user 299": {"$ne": 299}})


def test_nested_keys_leave_room_for_top_level_ones_and_numbers_share_an_attribute():
    with new_store() as store:
        store.add_texts(["0"], [{"votes": dict.fromkeys(map(str, range(300)), 1), "price": 1}], ids=["a"])
        store.add_texts(["1", "2"], [{"tenant": "x", "price": 2.5}, {"price": 1, "big": 2**60}], ids=[*"bc"])
        store.add_texts(["3"], [{"big": 0.5}], ids=["d"])
        assert found(store, {"tenant": "x"}) == "b" and found(store, group_by="price") == "abd"
        assert store.index.select({"price": {"$ne": 2.5}}).tolist() == [*"acd"]
        assert found(store, {"big": {"$gt": 0}}) == "cd" and found(store, {"big": 2**60 + 1}) == ""


def test_a_type_that_no_document_has_any_more_is_in_nobodys_way():
    with new_store() as store:
        store.add_texts(["0", "1", "2"], [{"t": "a"}, {"t": "a"}, {"t": []}], ids=[*"abc"])
        assert found(store, {"t": {"$gt": ""}}) == "ab"
        store.delete(["c"])
        assert found(store, group_by="t") == "a"


def test_a_mistyped_key_cannot_empty_the_store():
    with filled() as store:
        for where in ({"tga": {"$ne": "open"}}, {"tag": {"$nin": [1]}}, {"tga": {"$exists": False}}):
            with pytest.raises(wn.InputError, match="holds for all"):
                store.delete(filter=where)
        store.delete(filter={"tga": "open"})
        assert found(store) == "abcde"


def test_a_released_store_without_metadata_opens():
    path = Path(__file__).parents[1] / "search/files/released/1-langchain-plain.npz"
    with WgpuVectorStore.load(path, Line(), device="cpu") as store:
        assert store.similarity_search("2") == [Document("2", id="b"), Document("1", id="a")]


@pytest.mark.linux
def test_a_store_that_has_lost_its_lock_harms_no_other_writer(tmp_path):
    folder = tmp_path / "store"
    with filled(path=folder) as store:
        shutil.copytree(folder, tmp_path / "copy")
        run_script(f"""
            from wgpu_native_ffi.integrations.langchain import WgpuVectorStore
            with WgpuVectorStore(None, path={str(folder)!r}, device="cpu") as other:
                other.add_embeddings([("theirs", [0])], ids=["a"])
        """)
        with pytest.raises(wn.StateError, match="Another writer"):
            store.add_texts(["0 mine"], ids=["a"])
    with new_store(path=folder) as store:
        assert store.get_by_ids(["a"]) == [Document("theirs", id="a")]


def test_group_by_a_key():
    with filled() as store:
        store.add_texts(["5", "6", "7"], [{"doc": {"id": name}} for name in "xxy"], ids=[*"fgh"])
        assert found(store, group_by="doc.id") == "abcdefh" and found(store, group_by="unseen") == "abcdefgh"
        with pytest.raises(wn.InputError, match="several types"):
            found(store, group_by="v")


def test_vectors_that_are_given_are_not_embedded():
    model = Line()
    pairs = zip(["x", "y", "z"], np.array([[5], [1], [3]]), strict=True)
    with WgpuVectorStore.from_embeddings(pairs, model, ids=[*"aba"], metric="l2", device="cpu") as store:
        assert store.add_embeddings([("w", [9])], [{"new": True}], ["c"]) == ["c"]
        hits = store.similarity_search_with_score_by_vector([0], filter={"new": {"$ne": True}})
        assert hits == [(Document("y", id="b"), 1), (Document("z", id="a"), 3)] and model.calls == []
        for bad in (["xy"], [("v", [1, 2])], [("v", [1]), ("u", None)]):
            with pytest.raises(wn.InputError):
                store.add_embeddings(bad)
        assert len(store.index) == 3


def test_async_methods_embed_asynchronously():
    async def use(model):
        with await WgpuVectorStore.afrom_documents([Document("1", id="a")], model, device="cpu") as store:
            await store.aadd_documents([Document("-1", id="b")])
            for search_type, options in [
                ("similarity", {}),
                ("mmr", {}),
                ("similarity_score_threshold", {"score_threshold": 0.5}),
            ]:
                retriever = store.as_retriever(search_type=search_type, search_kwargs={"k": 1} | options)
                assert [document.id for document in await retriever.ainvoke("-2")] == ["b"]

    asyncio.run(use(model := Line()))
    assert model.calls == ["async"] * 5


def test_input_is_checked_before_anything_is_embedded():
    store, untrained = new_store(), new_store(index=wn.IvfIndex(1, device="cpu"), filterable=["a"])
    for call in (
        lambda: store.add_texts(["1", "2"], [{}, {"bad": object()}], batch_size=1),
        lambda: store.add_texts(["1"], batch_size=0),
        lambda: asyncio.run(store.aadd_texts(["1"], ids=["a", "b"])),
        lambda: store.similarity_search("1", filter={"a": {"$like": 1}}),
        lambda: store.similarity_search("1", score_threshold="high"),
        lambda: store.max_marginal_relevance_search("1", k=-1),
        lambda: asyncio.run(store.asimilarity_search("1", where={})),
        lambda: untrained.add_texts(["1"]),
        lambda: untrained.similarity_search("1", filter={"b": 1}),
        lambda: store.similarity_search_by_vector([[1]]),
        lambda: WgpuVectorStore(Line(), device="nope"),
        lambda: store.close() or store.add_texts(["1"]),
    ):
        with pytest.raises((wn.InputError, wn.StateError)):
            call()
    assert store.embeddings.calls == untrained.embeddings.calls == []


def test_a_folder_keeps_its_options_and_has_one_store_at_a_time(tmp_path):
    with new_store(path=tmp_path, filterable=["a"]), pytest.raises(wn.StateError, match="open already"):
        new_store(path=tmp_path)
    for options in ({"metric": "dot"}, {"filterable": ["b"]}):
        with pytest.raises(wn.InputError, match="was made with"):
            WgpuVectorStore(Line(), path=tmp_path, **options)

    index = wn.IvfIndex(1, device="cpu")
    index.train(centroids=[[0], [9]])
    with new_store(path=tmp_path, index=index) as store:
        store.add_texts(["3 secret", "4"], ids=[*"ab"])
        store.delete(["a"])
    assert b"secret" not in (tmp_path / "documents.sqlite").read_bytes()
    with pytest.raises(wn.InputError, match="Leave out index="):
        new_store(path=tmp_path, index=wn.FlatIndex(1, device="cpu"))
    with WgpuVectorStore(Line(), path=tmp_path, device="cpu") as store:
        assert (
            store.similarity_search_with_score("0") == [(Document("4", id="b"), 4)]
            and store.index.n_list == 2
        )


def change_documents(folder, statement):
    with closing(sqlite3.connect(folder / "documents.sqlite")) as database, database:
        database.execute(statement)


def remove_index(folder):
    for path in (*folder.glob("snapshot*"), folder / "journal.sqlite"):
        path.unlink()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: change_documents(folder, "DELETE FROM versions WHERE id = 'c'"), "'c' is missing"),
        (lambda folder: change_documents(folder, "UPDATE versions SET document = '{}'"), "has changed"),
        (lambda folder: change_documents(folder, "UPDATE options SET json = '{}'"), "options cannot be read"),
        (lambda folder: os.truncate(folder / "documents.sqlite", 5000), "damaged"),
        (lambda folder: (folder / "documents.sqlite").unlink(), "without documents"),
        (remove_index, "index is missing"),
    ],
)
def test_a_damaged_folder_is_refused(tmp_path, damage, message):
    filled(path=tmp_path).close()
    damage(tmp_path)
    for _ in range(2):  # The first try has neither kept the lock nor made the damage look like a new store.
        with pytest.raises(wn.IndexFileError, match=message):
            new_store(path=tmp_path)
