import tracemalloc

import numpy as np
import pytest
from helpers import filled, tuned
from oracle import METRICS, assert_exact, assert_same


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("order", ["shuffled", "worst first", "best first"])
@pytest.mark.parametrize("k", [1, 10, 400])
def test_the_size_of_the_blocks_changes_no_bit(random, metric, order, k):
    x, q = np.round(random.standard_normal((3000, 6)), 1) + 3, random.standard_normal((9, 6))
    if order != "shuffled":
        x = x[np.argsort(x.sum(axis=1))[:: 1 if order == "best first" else -1]]
    whole = filled(x, metric, "cpu").search(q, k)
    assert_exact(whole, q, x, k, metric)
    assert_same(filled(x, metric, tuned("cpu", block_pairs=900)).search(q, k), whole)


def test_the_score_matrix_is_never_held_whole(random):
    index = filled(random.standard_normal((100_000, 4)), device="cpu")
    tracemalloc.start()
    index.search(random.standard_normal((2000, 4)), 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 2**20  # It would be 800 MB.
