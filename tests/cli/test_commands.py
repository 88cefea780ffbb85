import csv
import io
import json
import os
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from helpers import NO_DRIVER, run

import wgpu_native_ffi as wn
from wgpu_native_ffi.cli import main


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("base.npy", np.array([[0, 0], [3, 4], [1, 0]], np.float16))
    np.save("queries.npy", [[3, 0], [3, 4.5]])


def test_info_names_the_library_and_the_adapters(capsys):
    assert main(["info"]) == 0
    shown = capsys.readouterr().out
    assert all(each in shown for each in (wn.get_library(), wn.adapters()[0].name, "max_buffer_size"))


@pytest.mark.linux
def test_without_a_driver_info_advises_and_the_demo_still_works():
    info = run("-m", "wgpu_native_ffi", "info", env=NO_DRIVER)
    assert info.returncode == 0 and "mesa-vulkan-drivers" in info.stdout
    demo = run("-m", "wgpu_native_ffi", "demo", env=NO_DRIVER)
    assert (demo.returncode, demo.stderr, demo.stdout.count("agrees")) == (0, "", 2)


def test_the_demo_checks_each_engine(capsys):
    assert main(["demo", "--rows", "300", "--queries", "4", "--dim", "5", "--metric", "cosine"]) == 0
    shown = capsys.readouterr().out
    assert shown.count("agrees") == 2 * (1 + len(wn.adapters())) and wn.adapters()[0].name in shown


def test_the_demo_fails_on_a_wrong_answer(capsys, monkeypatch):
    search = wn.FlatIndex.search
    monkeypatch.setattr(wn.FlatIndex, "search", lambda self, queries, k: search(self, -queries, k))
    assert main(["demo", "--rows", "300", "--queries", "4", "--dim", "5"]) == 1
    assert "WRONG" in capsys.readouterr().out


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_search_prints_a_table(device):
    options = ["-k", "2", "--metric", "sqeuclidean", "--device", device]
    result = run("-m", "wgpu_native_ffi", "search", "base.npy", "queries.npy", *options)
    table = "query rank id score|0 1 2 4.0|0 2 0 9.0|1 1 1 0.25|1 2 2 24.25|"
    assert (result.stdout, result.stderr) == (table.replace(" ", "\t").replace("|", "\n"), "")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file" if sys.platform != "win32" else "[WinError 2]"),
        (b"", "not a whole .npy file"),
        (b"1,2\n3,4\n5,6\n", "not a whole .npy file"),
        ("truncated", "not a whole .npy file"),
        (np.array([{}, {}]), "not a whole .npy file"),
        (np.ones((2, 5)), "not (2, 5)"),
        (np.array([["a", "b"]]), "real numbers"),
        (np.array([[0, 0], [np.nan, 0]]), "row 1"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_it(tmp_path, capsys, content, message):
    if isinstance(content, np.ndarray):
        np.save("bad.npy", content)
    elif content is not None:
        whole = (tmp_path / "queries.npy").read_bytes()
        (tmp_path / "bad.npy").write_bytes(whole[:-3] if content == "truncated" else content)
    assert main(["search", "base.npy", "bad.npy", "--device", "cpu"]) == 1
    out, error = capsys.readouterr()
    assert not out and error.count("\n") == 1 and "bad.npy" in error and message in error


def test_a_closed_pipe_is_no_error():
    np.save("many.npy", np.zeros((50_000, 2)))
    command = [sys.executable, "-m", "wgpu_native_ffi", "search", "base.npy", "many.npy", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def output(capsys, *arguments):
    assert main([*arguments, "--device", "cpu"]) == 0
    return capsys.readouterr()


@pytest.mark.parametrize("kind", [[], ["--n-list", "2", "--recall", "1", "--dtype", "float16"]])
def test_a_built_index_answers_as_its_vectors_do(capsys, tmp_path, kind):
    (tmp_path / "ids.txt").write_text("a\n007\nc\n")
    (tmp_path / "truth.csv").write_text("2,1\n1,2\n")
    given = ["--ids", "ids.txt", "--metric", "sqeuclidean"]
    assert output(capsys, "build", "base.npy", "index", *given, *kind).out.startswith(
        "3 rows of 2, sqeuclidean"
    )
    asking = ["queries.npy", "-k", "2", "--format", "csv", "--truth", "truth.csv"]
    expected = "query,rank,id,score\n0,1,c,4.0\n0,2,a,9.0\n1,1,007,0.25\n1,2,c,24.25\n", "recall@2: 0.7500\n"
    assert output(capsys, "search", "index", *asking) == expected
    assert output(capsys, "search", "base.npy", *asking, *given) == expected


def test_ids_come_out_as_text_and_never_as_formulas(capsys, tmp_path):
    ids = ["=1+1", " @x", "-2+3", "a;=1", "-5", "007", 'é"\r\n,\t', "a\rb", "b-c"]
    with (tmp_path / "named.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "x"), *zip(ids, range(9), strict=True)])
    command = ["search", "named.csv", "named.csv", "-k", "1", "--format"]
    hits = [json.loads(line) for line in output(capsys, *command, "jsonl").out.splitlines()]
    assert hits == [{"query": each, "rank": 1, "id": each, "score": 0} for each in ids]
    for form, delimiter in [("csv", ","), ("table", "\t")]:
        rows = csv.DictReader(
            io.StringIO(output(capsys, *command, form).out, newline=""), delimiter=delimiter
        )
        assert [row["id"] for row in rows] == ["'=1+1", "' @x", "'-2+3", "a;'=1", *ids[4:]]


def test_a_header_of_numbers_belongs_to_one_file(capsys, tmp_path):
    (tmp_path / "numbered.csv").write_text("0,1\n3,4\n1,0\n")
    command = ["search", "numbered.csv", "numbered.csv", "-k", "1"]
    for option, other in [("--header", "--query-header"), ("--query-header", "--header")]:
        assert main([*command, option, "--device", "cpu"]) == 1
        assert f"Pass {other} or --no-{other[2:]}." in capsys.readouterr().err
    assert output(capsys, *command, "--header", "--no-query-header").out.count("\n") == 4


def test_flags_are_not_abbreviated(capsys):
    with pytest.raises(SystemExit):
        main(["cluster", "base.npy", "-k", "1", "--iter", "3"])
    assert "unrecognized arguments: --iter" in capsys.readouterr().err


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
def test_where_on_a_file_of_vectors_and_on_its_index(capsys, tmp_path, metric):
    (tmp_path / "base.csv").write_text("x,key,year,y,note\n0,a,2019,0,u\n3,b,2021,4,v\n1,c,2020,0,w\n")
    (tmp_path / "asked.jsonl").write_text('{"q": 7, "v": [0, 0], "w": [1]}')
    columns = ["--id-from", "key", "--skip", "note", "--metric", metric]
    asked = [
        "asked.jsonl",
        "--query-column",
        "v",
        "--query-id-from",
        "q",
        "--where",
        '{"year": {"$gt": 2019}}',
    ]
    output(capsys, "build", "base.csv", "index", *columns, "--attributes", "year")
    shown = output(capsys, "search", "index", *asked).out
    assert [line.split("\t")[:3] for line in shown.splitlines()[1:]] == [["7", "1", "c"], ["7", "2", "b"]]
    assert output(capsys, "search", "base.csv", *asked, *columns).out == shown
    assert output(capsys, "search", "base.csv", *asked[:-1], '{"year": 1}', *columns).out.count("\n") == 1
    with pytest.raises(SystemExit):
        main(["search", "index", *asked[:-1], '{"year": {"gt": 1}}'])
    assert "'gt' is not an operator" in capsys.readouterr().err


def test_cluster_prints_labels_and_writes_centroids(capsys):
    out, error = output(capsys, "cluster", "base.npy", "-k", "2", "--centroids", "found", "--seed", "1")
    labels = np.loadtxt(io.StringIO(out), int, skiprows=1)[:, 1]
    assert np.load("found")[labels].tolist() == [[0.5, 0], [3, 4], [0.5, 0]] and "inertia: 0.5," in error


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("build base.npy base.npy", "is an input"),
        ("build base.npy queries.npy", "queries.npy is another kind of file"),
        ("cluster base.npy -k 1 --centroids index", "index is another kind of file"),
        ("cluster base.npy -k 1 --centroids new.csv", "written as .npy"),
        ("build base.npy two.npz", "two.npz is another kind of file"),
        ("search two.npz queries.npy", "vectors in 'a', 'b'. Choose with --column."),
        ("search base.npy two.npz", "Choose with --query-column."),
        ("cluster index -k 1", "it is an index"),
        ("build base.npy new --ids queries.npy", "queries.npy: ids must be text"),
        ("build base.npy new --ids twice", "twice: line 4 has the id 'a', and so has line 1"),
        ("build base.npy no/index", "folder does not exist"),
        ("build base.npy new --n-list 9", "base.npy: 9 lists"),
        ("build base.npy new --lists-per-row 2 --bits 1", "one list for each row"),
        ("cluster base.npy -k 9", "base.npy: 9 clusters"),
        ("search index queries.npy --metric dot", "built for euclidean"),
        ("search index queries.npy --nprobe 1", "a flat one"),
        ("search base.npy queries.npy --truth queries.npy -k 2", "whole numbers"),
        ("search base.npy queries.npy --truth queries.npy -k 1", "outside 0 to 2"),
        ("search xy.csv Yx.csv", "in another order"),
        ("search xy.npz Yx.csv", "in another order"),
    ],
)
def test_commands_that_cannot_work_say_why_in_one_line(capsys, tmp_path, command, message):
    output(capsys, "build", "base.npy", "index")
    np.savez("two.npz", a=np.eye(2), b=np.eye(2))
    (tmp_path / "twice").write_text("a\nb\n\na\n")
    for name in ("xy", "Yx"):
        (tmp_path / f"{name}.csv").write_text(f"{name[0]},{name[1]}\n1,2\n")
    output(capsys, "build", "xy.csv", "xy.npz")
    assert main([*command.split(), "--device", "cpu"]) == 1
    out, error = capsys.readouterr()
    assert not out and error.count("\n") == 1 and message in error and np.load("base.npy").shape == (3, 2)


def test_ctrl_c_amid_the_imports_gives_no_traceback():
    script = """if True:
        import runpy, sys
        def interrupt(event, arguments):
            if event == "import" and arguments[0] == "numpy":
                raise KeyboardInterrupt
        sys.addaudithook(interrupt)
        runpy.run_module("wgpu_native_ffi", run_name="__main__")
    """
    result = run("-c", script, "info")
    assert (result.returncode, result.stderr) == (130, "")


@pytest.mark.linux
def test_a_terminal_gets_a_bar_and_ctrl_c_gives_no_traceback():
    np.save("many.npy", np.random.default_rng(0).random((100_000, 8)))
    screen, terminal = os.openpty()
    command = [
        sys.executable,
        "-m",
        "wgpu_native_ffi",
        "cluster",
        "many.npy",
        "-k",
        "5000",
        "--device",
        "cpu",
    ]
    default = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, preexec_fn=default) as process:
        shown = os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == (b"", 130)
    os.write(terminal, b".")
    shown += os.read(screen, 65_536)
    for each in (screen, terminal):
        os.close(each)
    assert b"Clustering [" in shown and b"Traceback" not in shown


def hits(capsys, *arguments):
    capsys.readouterr()
    assert main(["search", *arguments, "--device", "cpu"]) == 0
    return [line.split("\t")[2:] for line in capsys.readouterr().out.splitlines()[1:]]


def test_rows_can_be_put_in_two_lists():
    assert main(["build", "base.npy", "index.npz", "--device", "cpu", "--lists-per-row", "2"]) == 0
    assert wn.load_index("index.npz", device="cpu").list_sizes.tolist() == [3, 3]


def test_a_quantized_index_is_built_and_searched(capsys):
    build = ["build", "base.npy", "index.npz", "--device", "cpu", "--metric", "sqeuclidean", "--n-list", "1"]
    assert main([*build, "--bits", "1", "--recall", "1"]) == 0
    assert "1 lists, nprobe 1, 1-bit codes, rescore 1, recall 1.000" in capsys.readouterr().out
    assert hits(capsys, "index.npz", "queries.npy", "-k", "1", "--rescore", "3") == [
        ["2", "4.0"],
        ["1", "0.25"],
    ]
    estimated = hits(capsys, "index.npz", "queries.npy", "--rescore", "0")
    assert estimated != hits(capsys, "index.npz", "queries.npy")
    assert main([*build, "--bits", "1", "--no-originals"]) == 0
    assert hits(capsys, "index.npz", "queries.npy") == estimated
    assert sorted(os.listdir()) == ["base.npy", "index.npz", "queries.npy"]


def test_bits_are_searched_by_hamming_distance(capsys, tmp_path):
    np.save("bits.npy", np.array([[0, 0], [255, 1], [7, 0]], np.uint8))
    (tmp_path / "asked.csv").write_text("15,1\n")
    right = [["2", "2.0"], ["1", "4.0"], ["0", "5.0"]]
    assert hits(capsys, "bits.npy", "asked.csv", "--metric", "hamming") == right
    np.save("bits.npy", np.unpackbits(np.load("bits.npy"), axis=1).astype(bool))
    assert main(["build", "bits.npy", "index.npz", "--metric", "hamming", "--device", "cpu"]) == 0
    assert capsys.readouterr().out == "3 rows of 16, hamming, binary\n"
    assert hits(capsys, "index.npz", "asked.csv") == right


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("build base.npy new.npz --rescore 2", "Add --bits"),
        ("build base.npy new.npz --bits 2 --no-originals --recall 0.9", "needs the originals"),
        ("build base.npy new.npz --metric hamming --ivf", "exact index of bits"),
        ("build queries.npy new.npz --metric hamming", "queries.npy: --metric hamming takes packed bits"),
        ("search base.npy queries.npy --rescore 2", "needs a saved quantized index"),
        ("search flat.npz queries.npy --rescore 2", "needs a quantized index"),
        ("search flat.npz queries.npy --metric hamming", "built for euclidean"),
    ],
)
def test_options_for_another_kind_of_index_are_refused(capsys, arguments, message):
    wn.FlatIndex(2, device="cpu").save("flat.npz")
    assert main([*arguments.split(), "--device", "cpu"]) != 0
    assert message in capsys.readouterr().err and not os.path.exists("new.npz")


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("build notes.csv index", "name it in --skip or --attributes."),
        ("cluster notes.csv -k 1", "name it in --skip."),
        ("search notes.csv queries.npy", "name it in --skip."),
        ("search base.npy notes.csv", "name it in --query-skip."),
        ("search base.npy queries.npy --truth notes.csv", "Start a title with #."),
    ],
)
def test_errors_name_only_the_flags_that_apply_to_the_file(capsys, tmp_path, command, ending):
    (tmp_path / "notes.csv").write_text("x,note\n1,fine\n2,too\n")
    assert main([*command.split(), "--device", "cpu"]) == 1
    assert capsys.readouterr().err.endswith(f"{ending}\n")
