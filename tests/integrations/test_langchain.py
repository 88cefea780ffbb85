import asyncio
import datetime
import os
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import rewrite
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.indexing import InMemoryRecordManager
from langchain_core.indexing import index as synchronize
from langchain_tests.integration_tests import VectorStoreIntegrationTests

import wgpu_native_ffi as wn
from wgpu_native_ffi.integrations.langchain import WgpuVectorStore


@pytest.fixture(autouse=True)
def _no_tracing(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


class TestLangChainsOwnSuite(VectorStoreIntegrationTests):
    @pytest.fixture(params=["cpu", "webgpu", "path"])
    def vectorstore(self, request, tmp_path):
        options = dict(path=tmp_path, device="cpu") if request.param == "path" else dict(device=request.param)
        with WgpuVectorStore(self.get_embeddings(), **options) as store:
            yield store


class Angles(Embeddings):
    """A text starts with its direction, in degrees."""

    def embed_query(self, text):
        angle = np.radians(float(text.split()[0]))
        return [np.cos(angle), np.sin(angle)]

    def embed_documents(self, texts):
        return [*map(self.embed_query, texts)]


TEXTS = ["0", "1", "60 '); DROP TABLE documents; -- \0 \udcff", "180"]
METADATA = [
    {"year": 2020, "tags": ["a"]},
    {"year": 2021, "by": "é"},
    {"year": 2021.5, "$ref": {"a": None}},
    {},
]


@pytest.fixture
def store():
    with WgpuVectorStore.from_texts(TEXTS, Angles(), METADATA, ids=[*"abcd"], device="cpu") as store:
        yield store


def ids(documents):
    return "".join(each.id for each in documents)


def test_filters_relevance_and_mmr(store):
    recent = {"year": {"$gt": 2020}}
    assert ids(store.similarity_search("0", filter=recent)) == "bc"
    scored = store.similarity_search_with_relevance_scores("0")
    assert [score for _, score in scored] == pytest.approx([1, np.cos(np.radians(1)), 0.5, 0], abs=1e-6)
    assert store.similarity_search_with_score("0")[-1][1] == pytest.approx(-1)
    assert ids(store.max_marginal_relevance_search("0", 2, fetch_k=3, lambda_mult=0.3)) == "ac"
    retriever = store.as_retriever(search_type="mmr", search_kwargs={"k": 1, "filter": recent})
    assert ids(retriever.invoke("0")) == ids(asyncio.run(retriever.ainvoke("0"))) == "b"
    assert store.max_marginal_relevance_search("0", filter={"year": 1}) == []
    assert ids(store.similarity_search("0", filter={"tags": "a"})) == "a"


def test_a_replaced_document_keeps_none_of_its_metadata(store):
    assert store.add_texts(["2", "3"], [{"year": 1}, {"page": np.int64(4)}], ids=["b", "b"]) == ["b", "b"]
    assert store.get_by_ids(["b"]) == [Document("3", id="b", metadata={"page": 4})]
    assert store.similarity_search("0", filter={"$or": [{"by": "é"}, {"year": {"$in": [1, 2021]}}]}) == []


def test_delete_by_filter(store):
    with pytest.raises(wn.InputError, match="needs ids"):
        store.delete()
    store.delete([])
    store.delete(["a", "b", "x"], filter={"year": {"$gt": 2020}})
    assert ids(store.get_by_ids([*"abcd"])) == "acd"
    store.delete(filter={"year": {"$gt": 0}})
    assert ids(store.get_by_ids([*"abcd"])) == ids(store.similarity_search("0")) == "d"
    assert store.add_texts(["1"], ids="xy") == ["xy"] and ids(store.get_by_ids("xy")) == "xy"
    store.delete(store.index.ids)
    assert store.similarity_search("0") == []


@pytest.mark.parametrize(
    ("texts", "metadata", "message"),
    [
        (["5", "nan"], [{}, {}], "row 1"),
        (["5", "6"], [{}, {"took": datetime.timedelta(1)}], "JSON cannot hold"),
        (["5", "6"], [{}, reduce(lambda inner, _: {"a": inner}, range(2000), 1)], "100 levels"),
        (["5", "6"], [{}, {7: "a", "7": "b"}], "the key 7"),
        (["5", "6"], [{}, {"pages": [{1: "a"}]}], "the key 1"),
        (["5", "6"], [{}, {"at": np.datetime64(1, "ns")}], "whole microseconds"),
        (["5", float("nan")], [{}, {}], "must be a string"),
        (pd.Series(["5", "6"]), pd.Series([{}, {}]).iloc[::-1], "different orders"),
        ({"5", "6"}, [{}, {}], "definite order"),
        (["5", "6"], [{}], "as many metadatas"),
    ],
)
def test_a_failed_addition_changes_nothing(store, texts, metadata, message):
    before = store.similarity_search_with_score("0", 9)
    with pytest.raises(wn.InputError, match=message):
        store.add_texts(texts, metadata, ids=["a", "new"])
    assert store.similarity_search_with_score("0", 9) == before and store.get_by_ids(["new"]) == []


def test_no_keyword_is_ignored(store):
    for call in (
        lambda: store.delete(["a", "b"], where={"year": 2020}),
        lambda: asyncio.run(store.adelete(["a"], namespace="north")),
        lambda: store.add_texts(["5"], metadata=[{"year": 1}]),
        lambda: store.add_documents([Document("5")], namespace="north"),
        lambda: store.similarity_search("0", where={"year": 2020}),
        lambda: store.similarity_search("0", nprobe=2),
    ):
        with pytest.raises(wn.InputError, match="has no option"):
            call()
    with pytest.raises(wn.InputError, match="a filter is a dict"):
        store.delete(["a"], filter=[])
    with pytest.raises(wn.InputError, match="made for 'euclidean'"):
        WgpuVectorStore(Angles(), index=wn.FlatIndex(2, device="cpu"), metric="cosine")
    assert ids(store.similarity_search("0", 9)) == "abcd"


def test_langchains_indexing_api_and_its_batch_size(store, monkeypatch):
    manager, sizes, embed = InMemoryRecordManager("test"), [], Angles.embed_documents
    monkeypatch.setattr(
        Angles, "embed_documents", lambda self, texts: sizes.append(len(texts)) or embed(self, texts)
    )
    assert synchronize([Document("7"), Document("8")], manager, store, key_encoder="sha256")["num_added"] == 2
    store.add_texts([*"12345"], batch_size=2)
    assert sizes == [2, 2, 2, 1] and len(store.index) == 11


def test_empty_ids_get_new_ones_and_doubtful_ids_are_refused(store):
    assert len({*store.add_texts(["5", "6", "7"], ids=["", "", None])} - {""}) == 3 == len(store.index) - 4
    for bad in ({"x", "y"}, [1.0, float("nan")], [True, False], {"x": 1, "y": 2}):
        with pytest.raises(wn.InputError):
            store.add_texts(["5", "6"], ids=bad)
    assert len(store.index) == 7


def test_a_similarity_retriever_takes_fetch_k_and_a_threshold(store):
    retriever = store.as_retriever(search_kwargs={"k": 4, "fetch_k": 2, "score_threshold": 0.4})
    assert ids(retriever.invoke("0")) == "abc"
    with WgpuVectorStore.from_texts(TEXTS, Angles(), ids=[*"abcd"], metric="l2", device="cpu") as distances:
        assert ids(distances.similarity_search("0", score_threshold=0.4)) == "ab"


def test_relevance_by_dot_product_needs_unit_embeddings(monkeypatch):
    with WgpuVectorStore.from_texts(TEXTS, Angles(), metric="dot", device="cpu") as store:
        assert store.similarity_search_with_relevance_scores("0")[2][1] == pytest.approx(0.5)
        monkeypatch.setattr(Angles, "embed_query", lambda self, text: [9, 0])
        with pytest.raises(wn.InputError, match="norm 1"):
            store.similarity_search_with_relevance_scores("0")


def test_an_index_of_ones_own_and_keys_that_change_type(tmp_path):
    index = wn.IvfIndex(2, device="cpu", nprobe=1)
    index.train(centroids=[[1, 0], [-1, 0]])
    with WgpuVectorStore(Angles(), index=index, filterable=["year"]) as store:
        store.add_texts(["89", "91"], [{"page": 1}, {"page": "iv"}], ids=[*"ab"])
        store.save(tmp_path / "store")
    with pytest.raises(wn.StateError, match="closed"):
        store.similarity_search("0")
    with WgpuVectorStore.load(tmp_path / "store", Angles(), device="cpu") as store:
        store.add_texts(["0"], [{"page": True}], ids=["c"])
        assert (
            ids(store.similarity_search("88", 2)) == "ac"
            and ids(store.similarity_search("88", 2, nprobe=2)) == "ab"
        )
        assert store.similarity_search_with_relevance_scores("0", 1)[0][1] == 1


def test_saving_is_atomic_and_loses_nothing(store, tmp_path, monkeypatch):
    store.save(path := tmp_path / "store")
    store.delete(["a"])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(os, "fsync", lambda _: 1 / 0)
        store.save(path)
    assert os.listdir(tmp_path) == ["store"] and wn.load_index(path, device="cpu").ids.tolist() == [*"abcd"]
    released = Path(__file__).parents[1] / "search/files/released"
    for saved in (path, released / "3-langchain.npz", released / "6-langchain.npz"):
        with WgpuVectorStore.load(saved, Angles(), device="cpu") as loaded:
            found = loaded.similarity_search("0")
            assert [(each.page_content, each.metadata) for each in found] == [
                *zip(TEXTS, METADATA, strict=True)
            ]
            assert ids(loaded.similarity_search("0", filter={"by": "é"})) == "b"
            assert ids(loaded.similarity_search("0", filter={"tags": {"$ne": "a"}})) == "bcd"
            assert ids(loaded.similarity_search("0", filter={"year": {"$lt": 2021.2}})) == "ab"
    for documents, message in [
        (np.uint8([1] * 999), "documents cannot be read"),
        (None, "without documents"),
    ]:
        rewrite(path, documents=documents)
        with pytest.raises(wn.IndexFileError, match=message):
            WgpuVectorStore.load(path, Angles(), device="cpu")


def test_an_empty_store_is_saved_too(tmp_path):
    with WgpuVectorStore(Angles(), metric="l2") as store:
        store.save(tmp_path / "store")
    with WgpuVectorStore.load(tmp_path / "store", Angles(), device="cpu") as store:
        assert store.similarity_search("0", filter={"any": 1}) == [] and store.add_texts(["180"])
        assert store.similarity_search_with_score("0")[0][1] == pytest.approx(2)


def test_a_document_matches_its_filter_while_threads_move_it(store):
    def work(turn):
        store.add_texts(["0"], [{"year": turn % 2}], ids=["a"])
        return [
            each.metadata["year"] == turn % 2
            for each in store.similarity_search("0", filter={"year": turn % 2})
        ]

    with ThreadPoolExecutor(4) as pool:
        assert {each for found in pool.map(work, range(300)) for each in found} == {True}


def test_a_filtered_search_of_an_empty_index_has_no_hits():
    with WgpuVectorStore(Angles(), index=wn.FlatIndex(2, device="cpu")) as store:
        assert store.similarity_search("0", filter={"year": 2020}) == []
        assert store.max_marginal_relevance_search("0", filter={"year": 2020}) == []


def test_an_id_that_is_not_valid_unicode_is_refused():
    with WgpuVectorStore(Angles(), device="cpu") as store:
        with pytest.raises(wn.InputError, match="not valid Unicode"):
            store.add_texts(["1"], ids=["\udcff"])
        assert store.get_by_ids(["\udcff"]) == []
