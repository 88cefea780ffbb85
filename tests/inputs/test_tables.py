"""Tables as people really save them."""

import csv
import gzip
import tracemalloc

import numpy as np
import pytest

import wgpu_native_ffi as wn
from wgpu_native_ffi.index.io.reading import formats, records, spool
from wgpu_native_ffi.index.io.reading.id_files import read_ids
from wgpu_native_ffi.index.io.reading.layout import Layout, Vectors

VALUES = [[0.5, -1500.25, 3], [2, 0.125, 1e-5]]
CLEAN = "0.5,-1500.25,3\n2,0.125,1e-5\n"
NAMED = "é 1,0.5,-1500.25,3\n007,2,0.125,1e-5\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="file.csv", **layout):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return formats.read(str(tmp_path / name), Layout(**layout))

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(each) for each in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        *(CLEAN.replace("\n", each) for each in ("\r\n", "\r", "\n\n \n", ",,\n")),
        "Title,,\n,,\nx,y,z\n" + CLEAN + ",,\n,,\n",
        CLEAN.replace("0.5,", "[0.5, ").replace("3\n", "3]\n[").replace("e-5", "e-5]").replace(",", ", "),
        'embedding\n"[0.5, -1500.25, 3]"\n"[2,0.125,1e-5]"\n',
        'text,n,embedding\n"a, [b]",1,"[0.5, -1500.25, 3]"\n"c\nd",2,"[2,0.125,1e-5]"\n',
        gzip.compress(CLEAN.encode("utf-16"), mtime=0),
        *(CLEAN.replace(",", each) for each in ("\t", ";", "|", ", ", "   ")),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        '"0,5","-1500,25",3\n2,"0,125",1e-5',
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        "x,y,z\n" + CLEAN,
        "# x y z\n" + CLEAN.replace(",", " "),
        "Export 2026\nRows:,2\n\nx,y,z\n" + CLEAN,
        "x,y,z\n" + CLEAN.replace("\n", "\nx,y,z\n", 1),
        *(f"{title}\n{CLEAN}" for title in ("Vectors, May", '"Best" vectors', "# made 2026\n# rows, 2")),
        *(
            f"{title}\n{CLEAN}".replace(",", " ")
            for title in ("# points", "# two words", "# 2 3", "My points")
        ),
        "\ufeff" + CLEAN.replace("\n", "\n\ufeff", 1),
        ",,x,y,z\n,,0.5,-1500.25,3\n,,2,0.125,1e-5",
    ],
)
def test_any_usual_spelling_gives_the_same_numbers(read, content):
    found = read(content)
    assert found.values.tolist() == VALUES and found.ids is None


@pytest.mark.parametrize(
    ("content", "layout"),
    [
        (NAMED, {"id_column": True}),
        ("id,x,y,z\n" + NAMED, {}),
        *(
            (f"{header}\n{NAMED}", {})
            for header in (",0,1,2", "id,1,2,3", "id,400,410,425", "x,y,z", "userId,x,y,z", "# id,x,y,z")
        ),
        ("Spectra,of,last,May\nid,400.5,410,420\n" + NAMED, {"header": True}),
        (NAMED.replace("\n", "\n,,,\n", 1), {"id_column": True}),
        ('text;id;v\n"a;b";é 1;[0.5, -1500.25, 3]\n;007;[2, 0.125, 1e-5]', {}),
        (',text,n_tokens,embeddings\né 1,x,1,"[0.5, -1500.25, 3]"\n007,y,2,"[2, 0.125, 1e-5]"', {}),
        (
            "Title\nx,y,note,z,key\n0.5,-1500.25,a b,3,é 1\n2,0.125,,1e-5,007",
            {"id_column": "key", "skip_columns": ["note"]},
        ),
        ("id,a,b\né 1,[1],0.5 -1500.25 3\n007,[2],2 0.125 1e-5", {"column": "b"}),
        (",Unnamed: 0,x,y,z\né 1,0,0.5,-1500.25,3\n007,1,2,0.125,1e-5", {"skip_columns": ["Unnamed: 0"]}),
        *(
            (NAMED.replace("1,0", "1\t0").replace("7,2", "7\t2").replace(",", each), {})
            for each in (",", " ", ", ")
        ),
        ('id,embedding\né 1,"[0.5, -1500.25, 3]"\n007,"[ 2  0.125\n 1e-5]"', {}),
        ('"é 1" 0.5,-1500.25,3\n007 2,0.125,1e-5', {"delimiter": " "}),
        ("doc,0,1,2\n" + NAMED, {"header": True, "id_column": True}),
        (("id,x,y,z\n" + NAMED).encode("latin-1"), {"encoding": "latin-1"}),
    ],
)
def test_a_leading_column_of_ids_stays_text(read, content, layout):
    found = read(content, **layout)
    assert found.values.tolist() == VALUES and found.ids == ["é 1", "007"]


def test_quotation_marks_that_do_not_quote_are_text(read):
    assert read('the .1 .2\n" .3 .4\n"a b" .5 .6\n" .7 .8').ids == ["the", '"', "a b", '"']
    assert read('"Heroes" live\t1\t2\nb\t3\t4').ids == ['"Heroes" live', "b"]


def test_what_is_guessed_is_said(read):
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert read("€,1,2\nb,3,4".encode("cp1252")).ids == ["€", "b"]
    with pytest.warns(UserWarning, match="Line 3 is left out"):
        assert read("a,1,2\nb,3,4\nTotal,4,6").ids == ["a", "b"]
    assert read("a,1,2\nb,3,4\ntotal,5,6").ids == ["a", "b", "total"]
    with pytest.warns(UserWarning, match="Line 2 has no numbers"):
        assert read("id,x,y\na,high,low\nb,3,4").ids == ["b"]
    with pytest.warns(UserWarning, match="Line 1 has no numbers"):
        assert read("a,high,low\nb,3,4", header=False).ids == ["b"]
    with pytest.warns(UserWarning, match="Line 1 is shorter than the rows"):
        assert read("Exported May 3, 2024\n" + CLEAN).values.tolist() == VALUES
    with pytest.warns(UserWarning, match="may be ids.*id_column=True"):
        assert read("sku,x\n712,0.1\n95,0.3\n4,1").values[:, 0].tolist() == [712, 95, 4]


@pytest.mark.parametrize("header", ['"x" "y"', "# x y"])
def test_rows_that_are_numbered_have_those_ids(read, header):
    found = read(header + "\n1 5 6\n2 7 8")
    assert (found.ids, found.columns, found.values.tolist()) == (["1", "2"], ["x", "y"], [[5, 6], [7, 8]])


def test_an_id_may_be_a_hash_or_a_delimiter(read):
    assert read('the .1 .2\n, .3 .4\n" .5 .6\n; .7 .8').ids == ["the", ",", '"', ";"]
    assert read("# .1 .2\n#b .3 .4\nc .5 .6").ids == ["#", "#b", "c"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no vectors"),
        ("x,y\n", "no line of numbers"),
        ("1,2,3\n\n4,5\n6,7,8", "line 3 has 2 columns, but line 1 has 3"),
        ("id,x,y,z\na,,,\nb,1,2,3\nc,1,2,3", "line 2 has 1 columns, but line 3 has 4"),
        ("a,0.5\nb,1.5,2\nc,1.5,2", "line 1 has 2 columns"),
        ("a,?,?\nb,1,2", r"line 1 has '\?'"),
        ("a sentence\nand another", "no line of numbers: line 2 has 'and another'"),
        ('id,x\n"a,1\nb,2\nc,3', "line 2 cannot be read: a quotation mark"),
        ("country,2019,2020,2021\nFR,.1,.2,.3", "line 1 counts up"),
        ("400,410\n.1,.2\n.3,.4\n.5,.6", "line 1 counts up"),
        ("0,1\n.1,.2", "line 1 counts up"),
        ("id,400.5,410\na,.1,.2", "line 1 starts with 'id', so it may name the columns"),
        ("sku,x\n00712,.1\n00713,.3", "line 2 starts with '00712', which may be an id"),
        ("a 0.1,0.2\nb 0.3,0.4", "line 1 starts with 'a 0.1', which may be an id and a value"),
        ("0.5\t1,234.5\t6\n0.5\t2,000.5\t7", "line 1 has '1,234.5'"),
        ("a\t1,234.5\nb\t2,000.5", "line 1 "),
        ("x,note\n1,fine\n2,too", "'fine' in the column 'note'.*skip_columns="),
        ("1,2,x\n4,5,6", "line 1 has 'x'"),
        ("1.5,2\n4,1_0", "line 2 has '1_0'"),
        ("1.5,2\n4,nan", "line 2 has 'nan'"),
        ("1,,3\n4,5,6", "line 1 has an empty value"),
        ("1,2\nb,3\n4,5", "line 2 starts with 'b'. If those are ids, pass id_column=True"),
        ("1,5;2\n1.234;3", "line 2 has '1.234', but line 1 has a decimal comma"),
        ("1,234\t2\n5\t3", "line 1 has 1,234, whose mark may separate thousands"),
        ("0,1,2\n4,5,6", "line 1 counts up.*header=False"),
        ("My export\n0 1 2\n.1 .2 1", "line 2 counts up"),
        ("gene,0,1,2\na,.1,.2,.3", "line 1 counts up"),
        ("x,y,id\n.1,.2,101", "column 'id' would be read as values"),
        ("a,NA,NA\nb,1,2\nc,3,4", "line 1 has 'NA'"),
        ('"a" b,1,2', "line 1 cannot be read"),
        (bytes(range(1, 256)) + bytes(9), "neither text"),
        ("image,0,1,2\ns0,5,0,3\ns1,2,2,7", "line 1 counts up.*header=True"),
        (",Unnamed: 0,a,b\n0,0,.1,.2\n1,1,.3,.4", "'Unnamed: 0' would be read as values.*skip_columns="),
        ("1,2,3\n,,\n4,5,6", "line 2 has only empty cells"),
        ("x\ty\n\t\n4\t5", "line 2 has only empty cells"),
        ('t,v,w\na,"[1,2]",x\n,,\nb,"[3,4]",y', "line 3 has only empty cells"),
        ('t,v,w\na,"[1,2]",x\nb,"[3]",y', "line 3 has 1 values, but line 2 has 2"),
        ('t,v,w\na,,x\nb,"[3,4]",y\nc,"[3,4]",y', "line 2 has an empty value"),
        ('t,v,w\na,"[1 2 ... 9]",x', r"line 2 has '\.\.\.'"),
        ('e\n"[1, 2]"\n""\n"[3, 4]"', "line 3 has only empty cells"),
        ('e\n""\n"[1, 2]"\n"[3, 4]"', "line 2 has only empty cells"),
        *(
            (f'{first}\nb,t,"[1, 2]"\nc,t,"[3, 4]"', "line 1 has no vector")
            for first in ("a,t,[]", "a,t,", "a")
        ),
        ("id,tags,x,y\na,[7],0.5,1.5", "either its column 'tags' has the vectors"),
        ('t,v,w\na,"[1,2]",[3]', "vectors in 'v', 'w'. Choose with column="),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "gzip stream is truncated"),
        (b"PK\x03\x04....", "workbook"),
    ],
)
def test_ragged_or_ambiguous_text_is_refused_by_line(read, content, message):
    with pytest.raises(wn.InputError, match=f"file.csv: .*{message}"):
        read(content)


def test_a_column_that_counts_the_rows_and_a_short_header_of_numbers_are_pointed_out(read):
    with pytest.warns(UserWarning, match="column 'n' counts the rows.*skip_columns="):
        assert read("x,n\n.5,1\n.2,2\n.7,3\n.1,4").values.shape == (4, 2)
    with pytest.warns(UserWarning, match="Line 1 is read as a row.*header=True"):
        assert len(read("0,1\n5,3\n2,2").values) == 3


def test_large_text_does_not_stay_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_HELD_BYTES", 2**16)
    (path := tmp_path / "a.csv").write_text((",".join(["0.5"] * 50) + "\n") * 10_000)
    tracemalloc.start()
    try:
        vectors, peak = wn.read_vectors(path).vectors, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert vectors.sum() == 250_000 and peak < 0.8 * vectors.nbytes


def test_ids_may_be_in_brackets_and_names_may_be_misleading(read):
    assert read("[1],0.5,1.5\n[2],2.5,3.5").ids == ["[1]", "[2]"]
    assert read('bin,x,y\n"[0, 10]",0.5,1.5').values.tolist() == [[0.5, 1.5]]
    assert read("price,index\n0.5,1.5").values.tolist() == [[0.5, 1.5]]
    assert read('{"a",0.5,1.5').values.tolist() == [[0.5, 1.5]]
    with pytest.warns(UserWarning, match="may name the columns"):
        assert read("cat,0,1\ndog,1,0").ids == ["cat", "dog"]


def test_naming_a_column_leaves_the_checks_on(read):
    assert read(",id,x,y\n0,a,.5,1\n1,b,1.5,2", id_column="id").values.tolist() == [[0.5, 1], [1.5, 2]]
    with pytest.raises(wn.InputError, match="'doc_id' would be read as values"):
        read("x,y,doc_id,year\n.5,1,7,2020", attributes=["year"])
    with pytest.warns(UserWarning, match="Line 4 is left out"):
        assert read("id,x,n\na,1,5\nb,3,6\nTotal,4,", attributes=["n"]).attributes == {"n": [5, 6]}
    with pytest.warns(UserWarning, match="column 'n' counts the rows"):
        read("x,key,n\n.5,a,1\n.2,b,2\n.7,c,3\n.1,d,4", id_column="key")


def test_attributes_from_text_are_typed_only_where_that_is_plain(read):
    names = ["year", "price", "open", "zip", "note"]
    found = read(f"x,{','.join(names)}\n1,2020,1.5,True,01234,nan\n2,,2,false,99999,\n", attributes=names)
    assert found.values.tolist() == [[1], [2]] and [*map(repr, found.attributes.values())] == [
        "[2020, None]",
        "[1.5, 2.0]",
        "[True, False]",
        "['01234', '99999']",
        "['nan', None]",
    ]
    for content, kept in [('x,p\n0.5,"1,200.5"', "1,200.5"), ("x;p\n0,5;1.200", "1.200")]:
        with pytest.warns(UserWarning, match="'p' is kept as text"):
            assert read(content, attributes=["p"]).attributes == {"p": [kept]}
    assert read("x, p\n1, a b", attributes=["p"]).attributes == {"p": ["a b"]}
    assert read("x;p\n0,5;1,5", attributes=["p"]).attributes == {"p": [1.5]}


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"column": "c"}, "no column 'c'. It has 'x', 'tag', 'y', 'y'"),
        ({"skip_columns": ["x"]}, "'a' in the column 'tag'.*skip_columns="),
        ({"attributes": ["y"]}, "more than one column 'y'"),
    ],
)
def test_names_that_do_not_fit_are_refused(read, layout, message):
    with pytest.raises(wn.InputError, match=message):
        read("x,tag,y,y\n1,a,2,3", **layout)


def test_huge_ids_get_a_short_message(read):
    """A pattern that backtracks would not finish."""
    found = read(f"{'1' * 300_000}x,1,2\n" * 2)
    with pytest.raises(wn.InputError, match="more than once") as caught:
        wn.FlatIndex(2, device="cpu").add(found.values, found.ids)
    assert len(str(caught.value)) < 200


def test_options_settle_what_is_ambiguous(read):
    assert read("1,234\t2", decimal=",").values.tolist() == [[1.234, 2]]
    for option in ({"delimiter": ";"}, {"decimal": ","}):
        assert read("1,5\n2,5", **option).values.tolist() == [[1.5], [2.5]]
    assert [len(read("0,1,2\n4,5,6", header=each).values) for each in (True, False)] == [1, 2]


def test_lines_after_those_that_set_the_layout_are_checked_too(read):
    assert read(CLEAN * 200).values.tolist() == VALUES * 200
    with pytest.raises(wn.InputError, match="line 401 has 2 columns"):
        read(CLEAN * 200 + "1,2")


@pytest.mark.parametrize(("suffix", "dtype"), [("fvecs", "<f4"), ("ivecs", "<i4"), ("bvecs", "u1")])
def test_texmex_files_are_mapped(read, suffix, dtype):
    x = np.arange(6, dtype=dtype).reshape(2, 3)
    content = b"".join(b"\3\0\0\0" + row.tobytes() for row in x)
    found = read(content, f"a.{suffix}").values
    assert (found == x).all() and isinstance(found.base, np.memmap)
    for bad, message in [
        (content[:-1], "truncated"),
        (content + bytes(len(content) // 2), "row 2 has the dimension 0"),
    ]:
        with pytest.raises(wn.InputError, match=message):
            read(bad, f"b.{suffix}")


def test_a_file_of_ids(tmp_path):
    (path := tmp_path / "ids").write_bytes("id\r\n007\r\n\r\n a,b\u2028\r\n".encode("utf-16"))
    assert read_ids(str(path), Vectors(np.eye(2)), None)[1:3] == (["007", " a,b\u2028"], [2, 4])
    with pytest.raises(wn.InputError, match=r"3 ids.* 5 vectors"):
        read_ids(str(path), Vectors(np.eye(5)), None)
    with pytest.warns(UserWarning, match="'id' is taken as the first id"):
        assert read_ids(str(path), Vectors(np.eye(3)), None).ids[0] == "id"
    path.write_text("\xa0\n \t\n\u3000\n", "utf-8")
    assert read_ids(str(path), Vectors(np.eye(2)), None).ids == ["\xa0", "\u3000"]
    path.write_text("a\tnoun\nb\tverb\n")
    with pytest.warns(UserWarning, match="whole line"):
        assert read_ids(str(path), Vectors(np.eye(2)), None).ids == ["a\tnoun", "b\tverb"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("name", ["Жук", "一つ", "Āb"])
def test_wide_text_without_a_bom_that_starts_beyond_latin_1_needs_its_encoding(
    read, tmp_path, name, encoding
):
    content = f"{name},0.5,1.5\n".encode(encoding)
    (path := tmp_path / "ids").write_bytes(f"{name}\n".encode(encoding))
    assert read(content, encoding=encoding).ids == [name]
    with pytest.raises(wn.InputError, match="pass encoding="):
        read(content)
    with pytest.raises(wn.InputError, match="pass encoding="):
        read_ids(str(path), Vectors(np.eye(1)), None)


def test_a_single_named_line_that_counts_up_is_a_row(read):
    found = read("q,0,1,2\n")
    assert (found.ids, found.values.tolist()) == (["q"], [[0, 1, 2]])


@pytest.mark.parametrize(
    ("content", "layout", "values"),
    [
        ("[1 2 3],0.5,1.5,2", {}, [0.5, 1.5, 2]),
        ("cell,x,y,z\n[1 2 3],0.5,1.5,2.5", {}, [0.5, 1.5, 2.5]),
        ("[1 2 3],0.5,1.5", {"id_column": True}, [0.5, 1.5]),
    ],
)
def test_integers_in_brackets_before_columns_of_numbers_are_ids(read, content, layout, values):
    found = read(content, **layout)
    assert (found.ids, found.values.tolist()) == (["[1 2 3]"], [values])


@pytest.mark.parametrize("header", ["", "name,"])
@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ([1, 2, 3], [4, 5]),
        ([1, 2, 3], [0.5, 1.5]),
        ([-1, 2, 3, 4], [0.5]),
        ([0.5, 1, 2], [0.5, 1.5, 2.5]),
        ([0.5, 1, 2], [4, 5]),
    ],
)
def test_brackets_that_may_be_ids_or_vectors_are_ids_with_a_warning(read, header, first, rest):
    name = str(first).replace(",", "")
    content = f"{header}{','.join('xyz'[: len(rest)])}\n" * bool(header) + f"{name},{str(rest)[1:-1]}"
    with pytest.warns(UserWarning, match=r"read as ids.*id_column=False"):
        warned = read(content)
    for found in (warned, read(content, id_column=True)):
        assert (found.ids, found.values.tolist()) == ([name], [rest])
    assert read(content, id_column=False).values.tolist() == [first]


@pytest.mark.parametrize(
    "content", ["[1e-3 2 3 4 5],7\n[0.5 1 2 3 4],8", "[0,001 2 3 4 5];7\n[0,5 1 2 3 4];8"]
)
def test_a_longer_list_with_fractions_is_the_vector(read, content):
    assert read(content).values.tolist() == [[1e-3, 2, 3, 4, 5], [0.5, 1, 2, 3, 4]]
    assert read(content, id_column=True).values.tolist() == [[7], [8]]


def test_brackets_before_a_column_of_ids_are_the_vectors(read):
    found = read('embedding,id\n"[1, 0, 1]",7\n"[0, 1, 1]",9')
    assert (found.ids, found.values.tolist()) == (["7", "9"], [[1, 0, 1], [0, 1, 1]])


@pytest.mark.parametrize("name", ["[12 Dec 2020]", "[1 Peter 3 verse 2]", "[7]"])
def test_other_ids_in_brackets_get_no_warning(read, name):
    content = f"{name},0.5\n{name},1.5"
    assert read(content).ids == [name, name]
    with pytest.raises(wn.InputError, match="id_column=True"):
        read(content, id_column=False)


def test_the_warning_about_brackets_survives_an_odd_row_and_its_advice_works(read):
    with pytest.warns(UserWarning, match="read as ids"):
        read("[1 0 1],7\n[0 1 1],9\n[0 1 0],9\n[],4")
    with pytest.warns(UserWarning, match='id_column=False and delimiter=" "'):
        read(content := '"[1 2 3]" 0.5 1.5')
    assert read(content, id_column=False, delimiter=" ").values.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("content", "layout"),
    [("v,t,x,y\n[1 2 3],a,0.5,1.5", {}), ("name,x,y,t\n[1 2 3],4,5,a", {"attributes": ["t"]})],
)
def test_brackets_that_may_be_ids_among_other_columns_need_an_option(read, content, layout):
    with pytest.raises(wn.InputError, match=r"either its column.*id_column=False"):
        read(content, **layout)
    assert read(content, id_column=False, **layout).values.tolist() == [[1, 2, 3]]
    assert read(content, id_column=True, attributes=["t"]).ids == ["[1 2 3]"]


@pytest.mark.parametrize("name", ["index", "level_0"])
def test_a_column_named_index_is_refused_only_where_pandas_puts_it(read, name):
    assert read(f"x,{name}\n0.5,7\n1.5,7").values.tolist() == [[0.5, 7], [1.5, 7]]
    assert read(f"id,{name},x\na,7,0.5\nb,9,1.5").values.tolist() == [[7, 0.5], [9, 1.5]]
    with pytest.raises(wn.InputError, match=f"'{name}' would be read as values"):
        read(f",{name},x\n0,7,0.5\n1,9,1.5")


def test_the_last_of_overlapping_readers_restores_the_csv_modules_limit():
    usual, first, second = csv.field_size_limit(), records.any_cell_size(), records.any_cell_size()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert csv.field_size_limit() == records.MAX_CELL
    assert csv.field_size_limit() == usual
