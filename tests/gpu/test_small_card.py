"""A GPU with less room than the budget. benchmarks/full_card.py does the same with a real one."""

import textwrap

import pytest
from helpers import run_script

CARDS = {
    "it refuses": "reports=False",
    "it reports and refuses": "reports=True",
    "it reports and pages": "reports=True, pages=True",
}
PRELUDE = """
from faults import SmallCard
from helpers import AUTOMATIC_INT8, filled, tuned
from oracle import assert_exact
random = np.random.default_rng(0)
x, q = random.standard_normal((30_000, 64), np.float32), random.standard_normal((20, 64), np.float32)
card = SmallCard({})
device = card.device
def check(index, rows):
    for queries in (q[:1], q):
        assert_exact(index.search(queries, 10), queries, rows, 10, "euclidean")
"""

CASES = {
    "rows that fit are searched, and more are refused": """
        card.capacity = int(1.15 * x.nbytes)
        index = filled(x, device=device)
        check(index, x)
        with pytest.raises(wn.OutOfMemoryError, match="Close other programs"):
            index.add(x)
        assert len(index) == len(x)
        check(index, x)
        card.capacity = 3 * x.nbytes  # The other program has ended.
        index.add(x + 1)
        check(index, np.concatenate([x, x + 1]))
    """,
    "rows that come a few at a time fill it as far": """
        card.capacity = int(1.15 * x.nbytes)
        index = wn.FlatIndex(64, device=device)
        for part in np.split(x, 30):
            index.add(part)
        check(index, x)
        index.remove(range(18_000, 30_000))
        check(index, x[:18_000])
    """,
    "the int8 copy gives way": """
        card.capacity = int(1.8 * x.nbytes)
        index = filled(x, device=tuned(device, **AUTOMATIC_INT8))
        check(index, x)
        assert device.memory.pooled > x.nbytes / 4
        other = device.zeros(int(0.65 * x.nbytes), "u1")
        check(index, x)
        assert device.memory.pooled < x.nbytes / 4
    """,
    "operations and streaming shrink their blocks": """
        card.capacity = x.nbytes // 3
        np.testing.assert_allclose(wn.matmul(q[:4], x.T, device=device), q[:4] @ x.T, atol=1e-4)
        np.testing.assert_allclose(wn.norms(x, device=device), np.linalg.norm(x, axis=1), rtol=1e-5)
        assert_exact(wn.knn(q, x, 10, device=device), q, x, 10, "euclidean")
    """,
    "an IVF index is built and changed": """
        card.capacity = int(1.3 * x.nbytes)
        index = wn.IvfIndex(64, n_list=8, nprobe=8, kmeans_iters=1, device=device)
        index.build(x)
        index.remove(range(20_000, 30_000))
        check(index, x[:20_000])
    """,
    "an IVF index that is filled to the brim can be searched": """
        card.capacity = x.nbytes // 2
        narrow = x.reshape(-1, 8)
        index = wn.IvfIndex(8, n_list=2, nprobe=2, kmeans_iters=0, device=device)
        index.build(narrow[:100])
        with pytest.raises(wn.OutOfMemoryError) as caught:
            index.add(narrow)
        index.add(narrow[100 : caught.value.available // 40])
        assert len(index) > 80_000 and index.search(narrow[70_000], 1).ids == [70_000]
    """,
    "room that comes back is used again": """
        from wgpu_native_ffi.gpu.runtime import budget
        card.capacity = int(1.15 * x.nbytes)
        index = filled(x, device=tuned(device, **AUTOMATIC_INT8))
        check(index, x)
        index.int8_screen = True
        with pytest.raises(wn.OutOfMemoryError, match="int8"):
            check(index, x)
        card.capacity *= 2
        check(index, x)
        card.capacity //= 2
        index.int8_screen, budget.READING_SECONDS, budget.REFUSAL_SECONDS = None, 0, 0
        check(index, x)
        assert device.memory.pooled < x.nbytes / 4
        card.capacity *= 2
        check(index, x)
        assert device.memory.pooled > x.nbytes / 4
    """,
    "a buffer that does not fit is refused with the cause": """
        card.capacity = x.nbytes
        with pytest.raises(wn.OutOfMemoryError, match="driver has no room") as caught:
            device.zeros(2 * x.nbytes, "u1")
        assert 0.9 * x.nbytes < caught.value.available < x.nbytes and device.memory.in_use == 0
        card.capacity *= 3
        assert not device.zeros(2 * x.nbytes, "u1").read().any()
    """,
}


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("case", CASES)
def test_with_the_default_budget(case, card):
    run_script(
        PRELUDE.format(CARDS[card]) + textwrap.dedent(CASES[case]) + "assert card.peak <= card.capacity"
    )


def test_a_search_goes_on_when_another_program_takes_the_room_that_it_had():
    script = """
        index = filled(x, device=device)
        index.search(q[:1], 1)
        card.capacity = card.used + 100_000
        check(index, x)
        assert card.refusals
    """
    run_script(PRELUDE.format("reports=False") + textwrap.dedent(script))


def test_rows_that_a_compaction_takes_through_the_host_get_their_memory_back():
    script = """
        card.capacity = int(1.15 * x.nbytes)
        index = filled(x, device=device)
        index.search(x[0], 1)
        card.capacity = device.memory.in_use + 150_000  # Less than the margin that is kept for the driver
        index.remove([0, *range(20_000, 30_000)])
        assert index.search(x[9], 1).ids == [9] and (index.get(index.ids) == x[1:20_000]).all()
    """
    run_script(PRELUDE.format("reports=True, limits={'max_buffer_size': 2**22}") + textwrap.dedent(script))
