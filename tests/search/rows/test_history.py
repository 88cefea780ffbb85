"""Any history of changes leaves an index that agrees with a dict and NumPy."""

import copy
import os
import pickle

import numpy as np
import pytest
from helpers import tuned
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from oracle import METRICS, assert_exact_among, assert_same, assert_within, passes, true_scores, unpadded

import wgpu_native_ffi as wn

DIM = 6
seeds, shares = st.integers(0, 2**16), st.sampled_from([0.01, 0.1, 0.5, 1])
WHERES = [
    *({"tenant": f"t{i}"} for i in range(3)),
    {"tenant": {"$nin": ["t0", "t1"]}},
    {"year": {"$gte": 5, "$lt": 7.5}, "tenant": {"$lt": "t2"}},
    {"$or": [{"year": {"$ne": 1}}, {"tenant": "t1"}]},
]
wheres = st.sampled_from(WHERES)
named = st.sampled_from([(), ("tenant",), ("tenant", "year")])


class History(RuleBasedStateMachine):
    def __init__(self, kind, devices, path):
        super().__init__()
        self.kind, self.devices, self.path = kind, devices, path
        self.vectors, self.attributes, self.issued = {}, {}, 0
        self.chosen = None

    @initialize(
        metric=st.sampled_from(METRICS),
        dtype=st.sampled_from(["float32", "float16"]),
        naming=st.sampled_from(["numbered", "integers", "strings"]),
    )
    def start(self, metric, dtype, naming):
        self.metric, self.dtype, self.naming = metric, dtype, naming
        options = {"originals": self.path.parent} if self.kind is all_rescored and naming == "strings" else {}
        self.index = self.kind(DIM, metric=metric, dtype=dtype, device=self.devices[0], **options)
        ids, vectors = self.new_ids(600), self.draw(600, 0)
        columns, add = self.columns(("tenant", "year"), ids, 0), getattr(self.index, "build", self.index.add)
        add(vectors, None if naming == "numbered" else ids, attributes=columns)
        self.note(ids, vectors)

    def columns(self, names, ids, seed):
        """New values, which the model takes at once."""
        random, choices = (
            np.random.default_rng(seed),
            {"tenant": [*(f"t{i}" for i in range(30)), None], "year": [*range(9), None]},
        )
        columns = {name: random.choice(np.array(choices[name]), len(ids)) for name in names}
        for i, each in enumerate(ids):
            self.attributes.setdefault(each, {}).update({name: own[i] for name, own in columns.items()})
        return columns

    def matching(self, where):
        return {each: vector for each, vector in self.vectors.items() if passes(self.attributes[each], where)}

    def forget(self, ids):
        for each in ids:
            del self.vectors[each], self.attributes[each]

    def draw(self, count, seed):
        """Coarse values, so that there are ties."""
        return np.random.default_rng(seed).integers(-3, 4, (count, DIM)) / 3

    def some_ids(self, share, seed):
        random = np.random.default_rng(seed)
        return [
            each
            for each in random.permutation(np.array(list(self.vectors), object))
            if random.random() < share
        ]

    def new_ids(self, count):
        numbers = range(self.issued, self.issued + count)
        self.issued += count
        if self.naming == "strings":
            return [f"é{number}" for number in numbers]
        return [
            number if self.naming == "numbered" else number * 7919 % 100_003 - 50_000 for number in numbers
        ]

    def note(self, ids, vectors):
        for each, vector in zip(ids, vectors.astype(self.dtype), strict=True):
            self.vectors.pop(each, None)
            self.vectors[each] = vector

    @rule(count=st.sampled_from([0, 1, 3, 40, 900]), names=named, seed=seeds)
    def add(self, count, names, seed):
        ids, vectors = self.new_ids(count), self.draw(count, seed)
        columns = self.columns(names, ids, seed)
        assert (
            self.index.add(vectors, None if self.naming == "numbered" else ids, attributes=columns).tolist()
            == ids
        )
        self.note(ids, vectors)

    @rule(share=shares, names=named, seed=seeds)
    def upsert(self, share, names, seed):
        ids = self.some_ids(share, seed) + self.new_ids(2)
        self.index.upsert(
            vectors := self.draw(len(ids), seed), ids, attributes=self.columns(names, ids, seed)
        )
        self.note(ids, vectors)

    @rule(share=shares, seed=seeds)
    def remove(self, share, seed):
        self.index.remove(ids := self.some_ids(share, seed))
        self.forget(ids)
        assert not any(each in self.index for each in ids[:5])

    @rule(where=st.sampled_from(WHERES[:3] + WHERES[4:5]))
    def remove_where(self, where):
        ids = self.matching(where)
        assert self.index.remove(where=where) == len(ids)
        self.forget(ids)

    @rule(share=shares, names=named, seed=seeds)
    def set_attributes(self, share, names, seed):
        self.index.set_attributes(ids := self.some_ids(share, seed), self.columns(names, ids, seed))

    @rule(share=shares, seed=seeds)
    def choose(self, share, seed):
        self.chosen = self.index.filter(ids := self.some_ids(share, seed)), set(ids)

    @rule(each=st.lists(wheres, min_size=1, max_size=6), seed=seeds)
    def search_with_a_filter_each(self, each, seed):
        queries = self.draw(len(each), seed)
        found = self.index.search(queries, 7, where=each)
        for i, where in enumerate(each):
            assert_exact_among(unpadded(found, i), queries[i : i + 1], self.matching(where), 7, self.metric)

    @invariant()
    def cached_filters_follow_every_change(self):
        query, where = self.draw(1, self.issued), WHERES[self.issued % 2 * 3]
        assert_exact_among(
            self.index.search(query, 30, where=where), query, self.matching(where), 30, self.metric
        )
        if self.chosen:
            allowed = {each: vector for each, vector in self.vectors.items() if each in self.chosen[1]}
            assert_exact_among(
                self.index.search(query, 30, allow=self.chosen[0]), query, allowed, 30, self.metric
            )

    @invariant()
    def has_the_attributes(self):
        for name, column in self.index.get_attributes(self.index.ids).items():
            assert column.tolist() == [self.attributes[each].get(name) for each in self.vectors]

    @rule(share=shares, seed=seeds)
    def get(self, share, seed):
        ids = self.some_ids(share, seed)
        assert self.index.get(ids).tolist() == [self.vectors[each].tolist() for each in ids]

    @rule(count=st.sampled_from([1, 5]), k=st.sampled_from([1, 7, 5000]), seed=seeds)
    def search(self, count, k, seed):
        queries = self.draw(count, seed)
        assert_exact_among(self.index.search(queries, k), queries, self.vectors, k, self.metric)

    @rule(count=st.sampled_from([1, 5]), share=shares, as_filter=st.booleans(), seed=seeds)
    def filter(self, count, share, as_filter, seed):
        queries, ids = self.draw(count, seed), set(self.some_ids(share, seed))
        found = self.index.search(queries, 7, allow=self.index.filter(ids) if as_filter else ids)
        allowed = {each: vector for each, vector in self.vectors.items() if each in ids}
        assert_exact_among(found, queries, allowed, 7, self.metric)

    @rule(share=shares, seed=seeds)
    def search_radius(self, share, seed):
        queries = self.draw(4, seed)
        radius = np.quantile(true_scores(queries[0], self.draw(100, 0), self.metric)[0], share)
        assert_within(self.index.search_radius(queries, radius), queries, self.vectors, radius, self.metric)

    @precondition(lambda self: self.kind is not wn.FlatIndex and self.vectors)
    @rule(count=st.sampled_from([1, 12]), seed=seeds)
    def probe(self, count, seed):
        """The lists are in order if a search of some agrees with one that has just put the rows in them."""
        queries, fresh = self.draw(count, seed), copy.copy(self.index)
        with fresh:
            options = {"nprobe": 2} | ({"rescore": 0} if self.kind is all_rescored else {})
            assert_same(self.index.search(queries, 7, **options), fresh.search(queries, 7, **options))

    @rule(other=st.booleans(), mmap=st.booleans())
    def save_and_load(self, other, mmap):
        with self.index:
            self.index.save(self.path)
        self.index = wn.load_index(self.path, device=self.devices[other], mmap=mmap and os.name == "posix")
        self.chosen = None

    @rule()
    def pickle(self):
        other = pickle.loads(pickle.dumps(self.index))
        assert (
            other.ids.tolist() == list(self.vectors) and other.attribute_types == self.index.attribute_types
        )

    @invariant()
    def has_the_ids_in_order(self):
        assert self.index.ids.tolist() == list(self.vectors) and len(self.index) == len(self.vectors)

    def teardown(self):
        if hasattr(self, "index"):
            self.search(3, 4, 0)
            self.index.close()


def all_lists(dim, **options):
    return wn.IvfIndex(dim, n_list=5, nprobe=5, kmeans_iters=1, **options)


def all_rescored(dim, **options):
    return wn.QuantizedIndex(dim, n_list=5, nprobe=5, rescore=10**6, kmeans_iters=1, **options)


@pytest.mark.parametrize("kind", [wn.FlatIndex, all_lists, all_rescored])
@pytest.mark.parametrize("first", ["cpu", "webgpu"])
def test_any_history_agrees_with_a_dict(kind, first, tmp_path, monkeypatch):
    monkeypatch.setenv("WGPU_NATIVE_FFI_CHECKED", "1")
    with wn.Device(limits={"max_storage_buffer_binding_size": 8192}) as small_bindings:
        devices = ["cpu", "cpu"] if first == "cpu" else [tuned(small_bindings), tuned(wn.default_device())]
        run_state_machine_as_test(
            lambda: History(kind, devices, tmp_path / "index"),
            settings=settings(max_examples=40 if first == "cpu" else 14, stateful_step_count=20),
        )
