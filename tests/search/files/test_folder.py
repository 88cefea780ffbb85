"""Persisted indexes: histories with a reader, the one writer, interrupts, and folders that are damaged."""

import copy
import itertools
import os
import pickle
import random
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import Internals, run_script, run_until_line
from histories import DIM, FREQUENT_SNAPSHOTS, KINDS, TYPES, contents, new_index, next_change
from oracle import assert_exact_among, assert_same

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.files import folder_writer, journal

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def frequent_snapshots(monkeypatch):
    for name, value in FREQUENT_SNAPSHOTS.items():
        monkeypatch.setattr(folder_writer, name, value)


def persisted(folder, kind="flat", changes=("bulk", "upsert", "remove", "set"), **options):
    index = new_index(kind, **options)
    index.persist(folder)
    model = {}
    for step, name in enumerate(changes):
        change, model = next_change(model, step, name)
        change(index)
    return index, model


def reader_of(folder, device="cpu"):
    return wn.open_index(folder, read_only=True, device=device)


def snapshot_of(folder):
    [path] = folder.glob("*snapshot*")
    return path


def execute(folder, statement):
    with closing(sqlite3.connect(folder / "journal.sqlite")) as database, database:
        return database.execute(statement).fetchall()


@pytest.mark.usefixtures("frequent_snapshots")
@pytest.mark.parametrize("device", ["cpu", "dev"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_history_with_reopening_and_a_reader_follows_the_model(tmp_path, request, kind, device):
    steps = 80 if device == "cpu" else 25
    device = device if device == "cpu" else request.getfixturevalue(device)
    draw = random.Random(kind)
    writer, model = persisted(tmp_path, kind, changes=(), device=device)
    reader = reader_of(tmp_path, device)
    seen = model
    for step in range(steps):
        is_rebuilt = hasattr(writer, "build") and step % 20 == 19
        change, model = next_change(model, step, "build" if is_rebuilt else None)
        change(writer)
        if draw.random() < 0.2:
            writer.close()
            writer = wn.open_index(tmp_path, device=device)
        if draw.random() < 0.4:
            reader.refresh()
            seen = model
        assert contents(writer) == list(model.items()) and contents(reader) == list(seen.items())

        if seen is model and kind != "binary" and model:
            query = np.full((1, DIM), 100.0)
            options = {} if kind == "flat" else {"nprobe": reader.n_list}
            options |= {"rescore": 100} if kind == "quantized" else {}
            tagged = {an_id: row[0] for an_id, row in model.items() if "x" in row[1].get("tags", ())}
            assert_exact_among(
                reader.search(query, 3, where={"tags": "x"}, **options), query, tagged, 3, "euclidean"
            )
    assert writer.attribute_types == reader.attribute_types == TYPES
    writer.close()
    reader.close()


def test_small_changes_go_to_the_journal_and_a_bulk_load_to_a_snapshot(tmp_path):
    index = wn.FlatIndex(1024, device="cpu")
    index.persist(tmp_path)
    first_snapshot = snapshot_of(tmp_path)
    index.add(np.ones((10, 1024)))
    assert snapshot_of(tmp_path) == first_snapshot and len(wn.load_index(first_snapshot, device="cpu")) == 0
    index.add(np.ones((3000, 1024)))
    index.save(tmp_path / "saved")
    assert snapshot_of(tmp_path).read_bytes() == (tmp_path / "saved").read_bytes()
    assert execute(tmp_path, "SELECT count(*) FROM records") == [(0,)]


def test_the_journal_is_folded_and_a_reader_that_keeps_up_needs_no_snapshot(tmp_path):
    writer, model = persisted(tmp_path, changes=())
    reader = reader_of(tmp_path)
    store = Internals(reader).store
    snapshots = set()
    for step in range(150):
        change, model = next_change(model, step, "add")
        change(writer)
        snapshots.add(snapshot_of(tmp_path))
        assert step % 50 != 49 or reader.refresh()
    assert len(snapshots) == 3 and execute(tmp_path, "SELECT count(*) FROM records") < [(100,)]
    assert (
        not reader.refresh() and Internals(reader).store is store and contents(reader) == list(model.items())
    )


def test_a_record_may_have_many_parts_and_come_from_a_buffer(tmp_path, dev, monkeypatch):
    monkeypatch.setattr(journal, "PART_BYTES", 100)
    rows = np.arange(60, dtype=np.float32).reshape(20, 3) / 7
    with wn.FlatIndex(3, dtype="float16", device=dev) as index:
        index.persist(tmp_path)
        index.add(dev.upload(rows))
        index.add(rows, attributes={"narrow": np.float32(0.1)})
        reader = reader_of(tmp_path)
        assert contents(reader) == contents(index) and len(reader.select({"narrow": 0.1})) == 20


def test_what_is_not_a_row_is_durable_too(tmp_path, random):
    rows = random.standard_normal((300, 4))
    with wn.QuantizedIndex(4, n_list=9, device="cpu") as index:
        index.persist(tmp_path)
        reader = reader_of(tmp_path)
        for change in (
            lambda: setattr(index, "nprobe", 2),
            lambda: index.train(rows),
            lambda: index.add(rows),
            lambda: index.tune(1.0),
            lambda: setattr(index, "rescore", 3),
            lambda: index.remove(299),
            lambda: index.build(rows[:100]),
            index.clear,
        ):
            before = pickle.dumps(index)
            change()
            assert reader.refresh()
            assert before != pickle.dumps(index) == pickle.dumps(reader) == pickle.dumps(reader_of(tmp_path))
    assert wn.open_index(tmp_path, device="cpu").add(rows[0]).tolist() == [100]


def test_a_readers_filter_is_refused_once_the_writer_has_renumbered_the_rows(tmp_path):
    index = wn.IvfIndex(1, n_list=1, device="cpu")
    index.build([[0], [1]])
    index.persist(tmp_path)
    reader = reader_of(tmp_path)
    first = reader.filter([0])
    index.build([[5], [6]])
    reader.refresh()
    with pytest.raises(wn.InputError, match="numbered the rows anew"):
        reader.search([0], 1, allow=first)


def test_there_is_one_writer_and_a_reader_cannot_write(tmp_path):
    writer, model = persisted(tmp_path, "ivf")
    for call in (lambda: wn.open_index(tmp_path), lambda: new_index("flat").persist(tmp_path)):
        with pytest.raises(wn.StateError, match="has a writer already"):
            call()
    run_script(f"pytest.raises(wn.StateError, wn.open_index, {str(tmp_path)!r}, device='cpu')")

    reader = reader_of(tmp_path)
    for name in ("add", "remove", "set", "build"):
        with pytest.raises(wn.StateError, match="read_only"):
            next_change(model, 9, name)[0](reader)
    reader.nprobe = 3
    for index in (reader, writer):
        with pytest.raises(wn.StateError, match="has a folder already"):
            index.persist(tmp_path / "other")
    twin = copy.copy(writer)
    twin.clear()
    with pytest.raises(wn.StateError, match="no folder"):
        twin.refresh()

    del writer, index  # Dropping the writer frees the folder, as closing it does.
    with pytest.raises(FileExistsError, match="open_index"):
        twin.persist(tmp_path)
    with wn.open_index(tmp_path, device="cpu") as again:
        assert contents(again) == contents(reader) == list(model.items()) and again.nprobe == 1


@pytest.mark.linux
def test_neither_a_fork_nor_a_lost_lock_gives_two_writers(tmp_path):
    run_script(
        f"""
        import os, shutil, subprocess, sys
        folder = {str(tmp_path / "index")!r}
        index = wn.FlatIndex(1, device="cpu")
        index.persist(folder)
        if not os.fork():
            pytest.raises(wn.StateError, index.add, [1]).match("forked")
            index.close()
            os._exit(0)
        assert os.wait()[1] == 0 and index.add([2]) == [0]

        shutil.copytree(folder, folder + " copy")  # Closing the lock's file drops a POSIX lock.
        other = f"import wgpu_native_ffi as wn; wn.open_index({{folder!r}}, device='cpu').add([3])"
        subprocess.run([sys.executable, "-c", other], check=True)
        pytest.raises(wn.StateError, index.add, [4]).match("Another writer")
        assert wn.open_index(folder, read_only=True, device="cpu").get([0, 1]).tolist() == [[2], [3]]
    """,
        env={"OPENBLAS_NUM_THREADS": "1"},
    )


def test_a_folder_without_an_index_is_not_found_and_stays_empty(tmp_path):
    for folder, read_only in itertools.product((tmp_path, tmp_path / "absent"), (False, True)):
        with pytest.raises(FileNotFoundError):
            wn.open_index(folder, read_only=read_only)
    assert os.listdir(tmp_path) == []


def test_each_call_for_opening_names_the_other(tmp_path):
    new_index("flat").persist(tmp_path)
    with pytest.raises(IsADirectoryError, match="open_index"):
        wn.load_index(tmp_path)
    with pytest.raises(NotADirectoryError, match="load_index"):
        wn.open_index(snapshot_of(tmp_path))


def test_a_replay_does_not_depend_on_when_removed_rows_are_freed(tmp_path):
    index = wn.FlatIndex(1, device="cpu")
    index.add(np.zeros((100, 1)), attributes={"n": [2**60] + [1] * 99})
    index.remove(range(75, 100))
    index.persist(tmp_path)
    index.remove(0)  # The writer now compacts, but an index from the snapshot does not.
    index.add([5], attributes={"n": 0.5})
    assert contents(reader_of(tmp_path)) == contents(index)


def test_a_change_that_is_refused_is_not_recorded(tmp_path):
    index, model = persisted(tmp_path)
    with pytest.raises(wn.InputError, match="row 1"):
        index.add([[0] * DIM, [np.nan] * DIM], ["a", "b"])
    with pytest.raises(ZeroDivisionError):
        index.add([0] * DIM, "a", progress=lambda *_: 1 / 0)
    assert contents(index) == contents(reader_of(tmp_path)) == list(model.items())


@pytest.mark.parametrize("name", ["upsert", "bulk"])
@pytest.mark.parametrize("kind", ["flat", "ivf", "quantized"])
@pytest.mark.usefixtures("frequent_snapshots")
def test_an_addition_that_cannot_be_recorded_is_undone_on_a_gpu(tmp_path, dev, monkeypatch, kind, name):
    options = {"originals": tmp_path} if kind == "quantized" else {}
    index, model = persisted(tmp_path, kind, ("bulk", "remove"), device=dev, **options)
    queries = np.arange(4 * DIM).reshape(4, DIM) * 8
    with index:
        hits = index.search(queries, 9, where={"tags": "x"})
        change, after = next_change(model, 9, name)
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(journal.Journal, "commit", lambda *_: 1 / 0)
            change(index)
        assert_same(index.search(queries, 9, where={"tags": "x"}), hits)
        assert contents(index) == list(model.items())
        change(index)
        with reader_of(tmp_path, dev) as reader:
            assert contents(index) == contents(reader) == list(after.items())
            assert_same(index.search(queries, 9), reader.search(queries, 9))


INTERRUPTED_MODULES = tuple(
    f"wgpu_native_ffi.{name}"
    for name in (
        "search.rows.editing",
        "search.rows.changes",
        "search.files.folder",
        "_util.sqlite",
        "_util.closing",
    )
)


@pytest.mark.usefixtures("frequent_snapshots")
@pytest.mark.filterwarnings("ignore::ResourceWarning")  # An interrupt may come between `open` and `with`.
@pytest.mark.parametrize(("kind", "name"), [("flat", "upsert"), ("flat", "remove"), ("ivf", "bulk")])
def test_after_an_interrupt_at_any_line_memory_and_disk_agree(tmp_path, kind, name):
    index, model = persisted(tmp_path, kind, ["bulk"])
    reader = reader_of(tmp_path)
    outcomes = set()
    for line in itertools.count():
        change, after = next_change(model, line + 1, name)
        if not run_until_line(lambda: change(index), line, INTERRUPTED_MODULES):  # noqa: B023
            break
        is_whole = contents(index) != list(model.items())
        outcomes.add(is_whole)
        model = after if is_whole else model
        run_until_line(reader.refresh, line, INTERRUPTED_MODULES)
        reader.refresh()
        assert contents(index) == contents(reader) == list(model.items()), line
        if len(model) < 9 or len(model) > 60:
            index.clear()
            change, model = next_change({}, 0, "bulk")
            change(index)
    assert outcomes == {False, True}


@pytest.mark.usefixtures("frequent_snapshots")
def test_readers_see_only_whole_changes_while_threads_write(tmp_path):
    writer = wn.FlatIndex(DIM, device="cpu")
    writer.persist(tmp_path)
    reader = reader_of(tmp_path)

    def write(rows):
        for _ in range(30):
            writer.add(np.ones((rows, DIM)))

    threads = [threading.Thread(target=write, args=(rows,)) for rows in (3, 30)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        for index in (reader, reader_of(tmp_path)):
            index.refresh()
            assert len(index) % 3 == 0 and index.ids.tolist() == list(range(len(index)))
    reader.refresh()
    assert len(reader) == len(writer) == 990


def swap_in(source, target):
    shutil.copyfile(source, target)


DAMAGE = {
    "no journal": (lambda folder, _: (folder / "journal.sqlite").unlink(), "journal.sqlite is missing"),
    "an empty journal": (lambda folder, _: (folder / "journal.sqlite").write_bytes(b""), "is empty"),
    "a text file": (
        lambda folder, _: (folder / "journal.sqlite").write_text("notes" * 99),
        "another program's",
    ),
    "another database": (lambda folder, _: execute(folder, "PRAGMA application_id = 7"), "not the journal"),
    "a newer journal": (lambda folder, _: execute(folder, "PRAGMA user_version = 2"), "newer"),
    "no head": (lambda folder, _: execute(folder, "DELETE FROM head"), "head cannot be read"),
    "no first record": (
        lambda folder, _: execute(folder, "DELETE FROM records WHERE number = 1"),
        "record 1",
    ),
    "no last record": (lambda folder, _: execute(folder, "DELETE FROM records WHERE number = 4"), "record 4"),
    "no snapshot": (lambda folder, _: snapshot_of(folder).unlink(), "npz is missing"),
    "half a snapshot": (lambda folder, _: os.truncate(snapshot_of(folder), 999), "truncated"),
    "another snapshot": (
        lambda folder, other: swap_in(snapshot_of(other), snapshot_of(folder)),
        "does not belong",
    ),
    "another journal": (
        lambda folder, other: swap_in(other / "journal.sqlite", folder / "journal.sqlite"),
        "missing",
    ),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_folder_is_refused_and_left_as_it_is(tmp_path, name):
    folder, other = tmp_path / "index", tmp_path / "other"
    persisted(folder)[0].close()
    persisted(other, "ivf")[0].close()
    damage, message = DAMAGE[name]
    damage(folder, other)
    files = {path: path.read_bytes() for path in folder.iterdir()}
    for read_only in (False, True):
        with pytest.raises(wn.IndexFileError, match=message):
            wn.open_index(folder, read_only=read_only, device="cpu")
    with pytest.raises((wn.IndexFileError, FileExistsError)):
        new_index("flat").persist(folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == files


def test_no_changed_byte_and_no_cut_of_the_journal_gives_another_index(tmp_path):
    index, model = persisted(tmp_path)
    index.close()
    path = tmp_path / "journal.sqlite"
    whole = path.read_bytes()
    # Each page keeps its structure at its two ends, and the file's header says how to read the pages.
    places = [*range(28, 32), *range(44, 60), *range(100, 108), *range(0, len(whole), 331)]
    places += [page + offset for page in range(4096, len(whole), 4096) for offset in (-9, -1, 0, 1, 3, 4, 9)]
    variants = [whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :] for place in places]
    refusals = 0
    for variant in variants + [whole[:size] for size in range(1, len(whole), 2047)]:
        path.write_bytes(variant)
        try:
            assert contents(reader_of(tmp_path)) == list(model.items())
        except wn.IndexFileError:
            refusals += 1
    assert refusals > 50


def test_a_reader_refuses_a_folder_that_now_holds_another_index(tmp_path):
    folder = tmp_path / "index"
    index, model = persisted(folder)
    index.close()
    reader = reader_of(folder)
    shutil.rmtree(folder)
    persisted(folder, "binary")
    with pytest.raises(wn.IndexFileError, match="another index"):
        reader.refresh()
    assert contents(reader) == list(model.items())


def test_a_stored_folder_of_version_1_still_opens(tmp_path, engine):
    folder = shutil.copytree(RELEASED / "folder-1", tmp_path / "index")
    with wn.open_index(folder, device=engine) as index:
        assert (index.ids.tolist(), index.get(index.ids).tolist()) == (["c", "d", "a"], [[10], [11], [5]])
        assert index.get_attributes("a") == {"tags": ["x", "y"], "page": 7} and index.nprobe == 2
        assert index.add([3], "e").tolist() == ["e"]
