import numpy as np
import pytest
from helpers import run_script
from sklearn import config_context
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.manifold import TSNE, trustworthiness
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import wgpu_native_ffi as wn

X, Y = make_blobs(150, 6, centers=3, random_state=0)


@pytest.mark.parametrize("options", [{}, {"mode": "connectivity", "algorithm": "ivf", "metric": "cosine"}])
def test_the_estimator_checks(options):
    results = check_estimator(wn.NeighborsTransformer(device="cpu", **options), on_skip=None)
    unpassed = {each["check_name"] for each in results if each["status"] != "passed"}
    assert len(results) > 40 and unpassed <= {"check_array_api_input"}  # It does not claim that.


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
@pytest.mark.parametrize("metric", ["minkowski", "cosine", "sqeuclidean"])
def test_it_gives_what_scikit_learns_own_does(device, metric):
    for mode in ("distance", "connectivity"):
        theirs = KNeighborsTransformer(mode=mode, metric=metric).fit(X[:100])
        ours = wn.NeighborsTransformer(**theirs.get_params(), device=device).fit(X[:100])
        for call in (lambda t: t.transform(X), lambda t: t.kneighbors_graph(mode="distance")):
            got, expected = call(ours), call(theirs)
            assert (got.format, got.shape, got.dtype) == (expected.format, expected.shape, expected.dtype)
            assert (got.indices == expected.indices).all() and (got.data >= 0).all()
            np.testing.assert_allclose(got.data, expected.data, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
@pytest.mark.parametrize("span", [3e3, 3e8])
def test_unix_times_in_float64_keep_their_neighbours(device, span, random):
    times = 1.7e9 + (random.uniform(0, span, (12, 1)) + random.normal(0, 0.5, (12, 20))).reshape(-1, 1)
    ours = wn.NeighborsTransformer(n_neighbors=6, device=device).fit(given := times.copy())
    given *= 10
    theirs = KNeighborsTransformer(n_neighbors=6, algorithm="kd_tree").fit(times)
    for queries in (None, times[::7] + 0.1):
        (distances, ids), (right, right_ids) = ours.kneighbors(queries), theirs.kneighbors(queries)
        np.testing.assert_allclose(distances, right, rtol=2e-5)
        assert (ids == right_ids).all()
    cluster = DBSCAN(0.7, min_samples=4, metric="precomputed").fit_predict
    assert (cluster(ours.transform(times)) == cluster(theirs.transform(times))).all()


def test_it_follows_the_setting_for_sparse_arrays():
    with config_context(sparse_interface="sparray"):
        assert type(wn.NeighborsTransformer(device="cpu").fit_transform(X)).__name__ == "csr_array"


def test_it_feeds_estimators_that_take_precomputed_graphs():
    def after_graph(estimator):
        return make_pipeline(wn.NeighborsTransformer(n_neighbors=31, device="cpu"), estimator)

    assert (after_graph(DBSCAN(3, metric="precomputed")).fit_predict(X) == DBSCAN(3).fit_predict(X)).all()
    classifier = after_graph(KNeighborsClassifier(metric="precomputed")).fit(X[:100], Y[:100])
    assert (classifier.predict(X[100:]) == Y[100:]).all()
    tsne = TSNE(metric="precomputed", init="random", perplexity=10, max_iter=300, random_state=0)
    assert trustworthiness(X, after_graph(tsne).fit_transform(X)) > 0.9


@pytest.mark.parametrize("options", [{"p": 1}, {"metric": "dot"}, {"mode": "x"}, {"n_neighbors": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        wn.NeighborsTransformer(device="cpu", **options).fit(X)


def test_a_missing_extra_gets_a_hint():
    script = r"""
        import sys
        sys.modules.update(sklearn=None, scipy=None, dask=None, distributed=None)
        sys.modules.update(faiss=None, langchain_core=None)
        from wgpu_native_ffi import *
        extras = dict(NeighborsTransformer="sklearn", ShardedIndex="dask", from_faiss="faiss")
        for name, extra in extras.items():
            with pytest.raises(ImportError, match=rf"pip install 'wgpu-native-ffi\[{extra}\]'$"):
                getattr(wn, name)
        with pytest.raises(ImportError, match=r"pip install 'wgpu-native-ffi\[langchain\]'$"):
            import wgpu_native_ffi.integrations.langchain
    """
    run_script(script)
