"""Tables as people really save them."""

import csv
import gzip
import tracemalloc

import numpy as np
import pytest

import wgpu_native_ffi as wn
from wgpu_native_ffi.readers import cells, formats, spool
from wgpu_native_ffi.readers.id_files import read_ids
from wgpu_native_ffi.readers.layout import FileRows, Layout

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
        CLEAN.encode("utf-8-sig"),
        *(CLEAN.replace("\n", each) for each in ("\r\n", "\r", "\n\n \n", ",,\n")),
        "Title,,\n,,\nx,y,z\n" + CLEAN + ",,\n,,\n",
        CLEAN.replace("0.5,", "[0.5, ").replace("3\n", "3]\n[").replace("e-5", "e-5]").replace(",", ", "),
        'embedding\n"[0.5, -1500.25, 3]"\n"[2,0.125,1e-5]"\n',
        'text,n,embedding\n"a, [b]",1,"[0.5, -1500.25, 3]"\n"c\nd",2,"[2,0.125,1e-5]"\n',
        gzip.compress(CLEAN.encode(), mtime=0),
        *(CLEAN.replace(",", each) for each in ("\t", ";", "|", ", ", "   ")),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        '"0,5","-1500,25",3\n2,"0,125",1e-5',
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        "x,y,z\n" + CLEAN,
        "Our results for 2024\nx y z\n" + CLEAN.replace(",", " "),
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
            for header in (
                ",0,1,2",
                "word,1,2,3",
                "id,1,2,3",
                "id,400,410,425",
                "x,y,z",
                "userId,x,y,z",
                "# id,x,y,z",
            )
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
        (NAMED.replace(",", "|").replace("1|0", "1;0").replace("7|", "7;"), {}),
        (
            "id,size,emb_0,emb_1,emb_2\n" + NAMED.replace("1,0", "1,9,0").replace("7,", "7,8,"),
            {"column": "emb_*"},
        ),
        (",400.5,401.0,401.5\n" + NAMED, {"header": True}),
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


@pytest.mark.parametrize(
    ("content", "message", "layout", "ids", "values"),
    [
        ("1;0.5|-1.25|2.75", "id_column=True", {"id_column": True}, ["1"], [[0.5, -1.25, 2.75]]),
        ("a|0.5;1;2", "more than one kind of delimiter", {"delimiter": "|"}, ["a"], [[0.5, 1, 2]]),
        ("gi|123,0.5,0.7", "more than one kind of delimiter", {"delimiter": ","}, ["gi|123"], [[0.5, 0.7]]),
        ("a 0.1,0.2", "more than one kind of delimiter", {"delimiter": " "}, ["a"], [[0.1, 0.2]]),
        (
            "name,size,e_0,e_1\na,7,.5,1",
            "'size' may not.*skip_columns=",
            {"skip_columns": ["size"]},
            ["a"],
            [[0.5, 1]],
        ),
        ("name,size,e_0,e_1\na,7,.5,1", r"column='\*'", {"column": "*"}, ["a"], [[7, 0.5, 1]]),
        (
            "sku,x\n712,.1\n95,.3",
            "'sku' may.*id_column=",
            {"id_column": "sku"},
            ["712", "95"],
            [[0.1], [0.3]],
        ),
        ("sku,x\n7120,1\n9500,3", "'sku' may", {"id_column": False}, None, [[7120, 1], [9500, 3]]),
        ("7,.5\n3,.5\n9,.5", "id_column=True", {"id_column": True}, ["7", "3", "9"], [[0.5]] * 3),
        ("x,n\n5,1\n5,2\n5,3\n5,4", "'n' may hold ids", {"skip_columns": ["n"]}, None, [[5]] * 4),
        (",sku,x\n0,712,.5\n1,95,.5", "'sku' may", {"id_column": "sku"}, ["712", "95"], [[0.5]] * 2),
        (",400.5,401.0\ns0,1.5,2.5", "header=True", {"header": True}, ["s0"], [[1.5, 2.5]]),
        ("400.5,401.0\n1.5,2.5", "header=True", {"header": True}, None, [[1.5, 2.5]]),
        ("0,1\n5,3\n2,2", "header=False", {"header": False}, None, [[0, 1], [5, 3], [2, 2]]),
        ("q,0,1,2", "header=False", {"header": False}, ["q"], [[0, 1, 2]]),
        ('year,embedding\n2020,"[1, 2]"', "id_column=False", {"id_column": False}, None, [[1, 2]]),
        ('sku,embedding\n712,"[1, 2]"', "id_column=True", {"id_column": True}, ["712"], [[1, 2]]),
        (
            "one,1,2\ntwo,2,1\nsum,3,3",
            "line 3 may hold the totals.*id_column=True",
            {"id_column": True},
            ["one", "two", "sum"],
            [[1, 2], [2, 1], [3, 3]],
        ),
        (
            "1,2\n" * 4 + "4,8",
            "line 5 may hold the totals",
            {"id_column": False},
            None,
            [[1, 2]] * 4 + [[4, 8]],
        ),
        ("[1 2 3],0.5,1.5", "id_column=True", {"id_column": True}, ["[1 2 3]"], [[0.5, 1.5]]),
        ("[1 2 3],0.5,1.5", "id_column=False", {"id_column": False}, None, [[1, 2, 3]]),
        ("id,tags,x,y\na,[7],.5,1.5", "skip_columns=", {"skip_columns": ["tags"]}, ["a"], [[0.5, 1.5]]),
        ('"x" "y"\n1 5 6\n2 7 8', "id_column=True", {"id_column": True}, ["1", "2"], [[5, 6], [7, 8]]),
        ('By,me\nid,v\na,"[1, 2]"', "line 2 has no numbers.*column=", {"column": "v"}, ["a"], [[1, 2]]),
        ("привет,1,2".encode("cp1251"), "encoding=", {"encoding": "cp1251"}, ["привет"], [[1, 2]]),
        *(
            ("Жук,1,2\n".encode(encoding), "encoding=", {"encoding": encoding}, ["Жук"], [[1, 2]])
            for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
        ),
    ],
)
def test_two_readings_are_refused_with_the_option_that_settles_them(
    read, content, message, layout, ids, values
):
    with pytest.raises(wn.InputError, match=message):
        read(content)
    found = read(content, **layout)
    assert (found.ids, found.values.tolist()) == (ids, values)


def test_with_every_option_no_row_is_dropped(read):
    options = {"header": False, "id_column": True, "delimiter": ",", "decimal": ".", "encoding": "utf-8"}
    assert read("one,1,2\ntwo,2,1\nsum,3,3", **options).ids == ["one", "two", "sum"]
    for first in ("a,high,low", "a b", "a,1"):
        with pytest.raises(wn.InputError, match="line 1 may be a title"):
            read(f"{first}\nb,3,4\nc,5,6", **options)
    assert read("#7,1.5\n8,3.5\n9,1.5", **options).ids == ["#7", "8", "9"]
    assert read("7,5\n7,5\n1,2", header=True).values.tolist() == [[7, 5], [1, 2]]


def test_the_given_encoding_wins_over_a_byte_order_mark(read):
    assert read("ÿþa,1,2".encode("latin-1"), encoding="latin-1").ids == ["ÿþa"]


def test_a_last_row_that_is_only_named_total_is_a_row(read):
    assert read("a,1,2\nb,3,4\ntotal,5,6").ids == ["a", "b", "total"]


def test_an_id_may_be_a_hash_or_a_delimiter(read):
    assert read('the .1 .2\n, .3 .4\n" .5 .6\n; .7 .8').ids == ["the", ",", '"', ";"]
    assert read("# .1 .2\n#b .3 .4\nc .5 .6").ids == ["#", "#b", "c"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no vectors"),
        ("x,y\n", "no line of numbers"),
        ("1,2,3\n\n4,5\n6,7,8", "line 3 has 2 columns, but the table has 3"),
        ("id,x,y,z\na,,,\nb,1,2,3\nc,1,2,3", "line 2 has 1 columns, but the table has 4"),
        ("a,0.5\nb,1.5,2\nc,1.5,2", "line 1 may be a title, or a row that lacks values"),
        ("a,?,?\nb,1,2", r"line 1 has '\?'"),
        ("a sentence\nand another", "no line of numbers: line 2 has 'and another'"),
        ('id,x\n"a,1\nb,2\nc,3', "line 2 cannot be read: a quotation mark"),
        ("country,2019,2020,2021\nFR,.1,.2,.3", "line 1 may name the columns"),
        ("400,410\n.1,.2\n.3,.4\n.5,.6", "line 1 may name the columns"),
        ("0,1\n.1,.2", "line 1 may name the columns"),
        ("id,400.5,410\na,.1,.2", "line 1 may name the columns"),
        ("sku,x\n00712,.1\n00713,.3", "leading zeros"),
        ("id,x,y\na,high,low\nb,3,4", "line 2 has no numbers"),
        ("id,x\na,1\n,2", "line 3 has no id"),
        ("0.5\t1,234.5\t6\n0.5\t2,000.5\t7", "line 1 has '1,234.5'"),
        ("a\t1,234.5\nb\t2,000.5", "line 1 "),
        ("x,note\n1,fine\n2,too", "'fine'.*'note'.*skip_columns="),
        ("country,2019,2020\nDE,3500,3400", "line 1 may name the columns"),
        ("name,0.5,1.0\ns0,1.5,2.5", "line 1 may name the columns"),
        ("007,1.5\n008,1.5", "leading zeros.*id_column=True"),
        ("item,a\n101,5\n101,1", "'item' may hold ids"),
        *(
            (f"name,{size},{stem % 0},{stem % 1},{stem % 2}\na,{values}", "'size1?' may not be")
            for size, stem, values in [
                ("size", "e[%d]", "7,1,2,3"),
                ("size", "%d_e", "7,1,2,3"),
                ("size1,size2", "e%d", "7,8,1,2,3"),
            ]
        ),
        ('Exported May 5, 2024\nid,v\nu,"[1, 2]"', "line 2 has no numbers.*title"),
        ("#DIV/0!,2\n4,5", "line 1 has '#DIV/0!'"),
        ("1,2,x\n4,5,6", "line 1 has 'x'"),
        ("1.5,2\n4,1_0", "line 2 has '1_0'"),
        ("1.5,2\n4,nan", "line 2 has 'nan'"),
        ("1,,3\n4,5,6", "line 1 has an empty value"),
        ("1,2\nb,3\n4,5", "line 2 has 'b'.* If those are ids, pass id_column=True"),
        ("1,5;2\n1.234;3", "line 2 has '1.234', but line 1 has a decimal comma"),
        ("1,234\t2\n5\t3", "line 1 has 1,234, whose mark may separate thousands"),
        ("0,1,2\n4,5,6", "line 1 may name the columns.*header=False"),
        ("My export\n0 1 2\n.1 .2 1", "line 2 may name the columns"),
        ("gene,0,1,2\na,.1,.2,.3", "line 1 may name the columns"),
        ("x,y,doc_id\n.1,.2,101", "column 'doc_id' may not be one of the values"),
        ("x,index\n.5,7", "column 'index' may not be"),
        ("a,NA,NA\nb,1,2\nc,3,4", "line 1 has 'NA'"),
        ('id,x,y\n"a" b,1,2', "line 2 cannot be read"),
        (bytes(range(1, 256)) + bytes(9), "not text"),
        ("image,0,1,2\ns0,5,0,3\ns1,2,2,7", "line 1 may name the columns.*header=True"),
        (",Unnamed: 0,a,b\n0,0,.1,.2\n1,1,.3,.4", "'Unnamed: 0' may not be.*skip_columns="),
        ("1,2,3\n,,\n4,5,6", "line 2 has only empty cells"),
        ("x\ty\n\t\n4\t5", "line 2 has only empty cells"),
        ('t,v,w\na,"[1,2]",x\n,,\nb,"[3,4]",y', "line 3 has only empty cells"),
        ('t,v,w\na,"[1,2]",x\nb,"[3]",y', "line 3 has 1 values, but line 2 has 2"),
        ('t,v,w\na,,x\nb,"[3,4]",y\nc,"[3,4]",y', "line 2 has no numbers"),
        ('t,v,w\na,"[1 2 ... 9]",x', r"line 2 has '\.\.\.'"),
        ('e\n"[1, 2]"\n""\n"[3, 4]"', "line 3 has only empty cells"),
        ('e\n""\n"[1, 2]"\n"[3, 4]"', "line 2 has only empty cells"),
        *(
            (f'{first}\nb,t,"[1, 2]"\nc,t,"[3, 4]"', "line 1 (has an empty value|may be a title)")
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


def test_the_columns_names_stay_with_the_rows_that_are_read(tmp_path):
    (tmp_path / "rows.csv").write_text("height,width\n1.5,9\n9.5,1\n")
    (tmp_path / "asked.csv").write_text("width,height\n9,1.5\n")
    rows, asked = (wn.read_vectors(tmp_path / name).vectors for name in ("rows.csv", "asked.csv"))
    index = wn.FlatIndex(2, device="cpu")
    index.add(rows[:2])
    for queries in (asked, asked[0], asked.astype("f4").copy()):
        with pytest.raises(wn.InputError, match="another order"):
            index.search(queries, 1)
    assert index.search(asked[:, ::-1], 1).ids.tolist() == [[0]]
    assert (type(rows.sum()), type(rows + 1)) == (np.float64, np.ndarray)


def test_large_text_does_not_stay_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_HELD_BYTES", 2**16)
    (path := tmp_path / "a.csv").write_text((",".join(["0.5"] * 50) + "\n") * 10_000)
    tracemalloc.start()
    try:
        vectors, peak = wn.read_vectors(path).vectors, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert vectors.sum() == 250_000 and peak < 0.8 * vectors.nbytes


def test_names_and_brackets_may_be_misleading(read):
    assert read("[12 Dec 2020],0.5,1.5").ids == ["[12 Dec 2020]"]
    assert read('bin,x,y\n"[0, 10]",0.5,1.5', id_column="bin").values.tolist() == [[0.5, 1.5]]
    assert read('{"a",0.5,1.5').values.tolist() == [[0.5, 1.5]]
    assert read("a\t252,208,210\nb\t214,1,147\nc\t20,23,84").values[:, 0].tolist() == [252, 214, 20]
    assert read("Mg,Na,K\n1,2,3").columns == ["Mg", "Na", "K"]
    assert read("x,y,id\n.1,.2,101").ids == ["101"]


def test_naming_a_column_leaves_the_checks_on(read):
    assert read(",id,x,y\n0,a,.5,1\n1,b,1.5,2", id_column="id").values.tolist() == [[0.5, 1], [1.5, 2]]
    for content, message in [
        ("x,y,doc_id,year\n.5,1,7,2020", "'doc_id' may not be"),
        ("sku,year,a,b\n1001,2020,.5,1\n1007,2021,2.5,3", "'sku' may.*id_column="),
        ("id,x,year\na,1,5\nb,3,6\nTotal,4,", "line 4 may hold the totals"),
    ]:
        with pytest.raises(wn.InputError, match=message):
            read(content, attributes=["year"])
    with pytest.raises(wn.InputError, match="'n' may hold ids"):
        read("x,key,n\n.5,a,1\n.2,b,2\n.7,c,3\n.1,d,4", id_column="key")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("0.5 1E-05 NaN", [0.5, 1e-5, None]),
        (".5 -2e3 -inf", [0.5, -2000, -np.inf]),
        ("3 NA #N/A", [3, None, None]),
        ("true NaN FALSE", [True, None, False]),
        ("11.02.2020 1.2.3", ["11.02.2020", "1.2.3"]),
        ("NA none 1x", ["NA", "none", "1x"]),
        ("+4912 +4913 7", ["+4912", "+4913", "7"]),
    ],
)
def test_an_attribute_may_have_any_spelling_of_a_number_or_of_a_missing_one(read, cells, values):
    content = "x,a\n" + "".join(f"0.5,{cell}\n" for cell in cells.split())
    assert read(content, attributes=["a"]).attributes == {"a": values}


def test_attributes_from_text_are_typed_only_where_that_is_plain(read):
    names = ["year", "price", "open", "zip", "note"]
    found = read(f"x,{','.join(names)}\n1,2020,1.5,True,01234,nan\n2,,2,false,99999,\n", attributes=names)
    assert found.values.tolist() == [[1], [2]] and [*map(repr, found.attributes.values())] == [
        "[2020, None]",
        "[1.5, 2]",
        "[True, False]",
        "['01234', '99999']",
        "['nan', None]",
    ]
    for content, kept in [('x,p\n0.5,"1,200.5"', "1,200.5"), ("x;p\n0,5;1.200", "1.200")]:
        with pytest.raises(wn.InputError, match=f"'p' has '{kept}'.*text_attributes="):
            read(content, attributes=["p"])
        assert read(content, attributes=["p"], text_attributes=["p"]).attributes == {"p": [kept]}
    assert read("x, p\n1, a b", attributes=["p"]).attributes == {"p": ["a b"]}
    assert read("x;p\n0,5;1,5", attributes=["p"]).attributes == {"p": [1.5]}


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"column": "c"}, "no column 'c'. It has 'x', 'tag', 'y', 'y'"),
        ({"skip_columns": ["x"]}, "'a'.*'tag'.*skip_columns="),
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
def test_texmex_files(read, suffix, dtype):
    x = np.arange(6, dtype=dtype).reshape(2, 3)
    content = b"".join(b"\3\0\0\0" + row.tobytes() for row in x)
    found = read(content, f"a.{suffix}").values
    assert (found == x).all()
    for bad, message in [
        (content[:-1], "truncated"),
        (content + bytes(len(content) // 2), "row 2 has the dimension 0"),
    ]:
        with pytest.raises(wn.InputError, match=message):
            read(bad, f"b.{suffix}")


def test_a_file_of_ids(tmp_path):
    (path := tmp_path / "ids").write_bytes("id\r\n007\r\n\r\n a,b\u2028\r\n".encode("utf-8-sig"))
    assert read_ids(str(path), FileRows(np.eye(2)), None)[1:3] == (["007", " a,b\u2028"], [2, 4])
    with pytest.raises(wn.InputError, match=r"3 ids.* 5 vectors"):
        read_ids(str(path), FileRows(np.eye(5)), None)
    with pytest.raises(wn.InputError, match="'id' may be a header"):
        read_ids(str(path), FileRows(np.eye(3)), None)
    path.write_text("Жук\n", "utf-16-le")
    with pytest.raises(wn.InputError, match="encoding="):
        read_ids(str(path), FileRows(np.eye(1)), None)
    path.write_text("\xa0\n \t\n\u3000\n", "utf-8")
    assert read_ids(str(path), FileRows(np.eye(2)), None).ids == ["\xa0", "\u3000"]
    path.write_text("a\tnoun\nb\tverb\n")
    with pytest.raises(wn.InputError, match="every line has a tab"):
        read_ids(str(path), FileRows(np.eye(2)), None)


@pytest.mark.parametrize(
    "content", ["[1e-3 2 3 4 5],7\n[0.5 1 2 3 4],8", "[0,001 2 3 4 5];7\n[0,5 1 2 3 4];8"]
)
def test_a_longer_list_with_fractions_is_the_vector(read, content):
    assert read(content).values.tolist() == [[1e-3, 2, 3, 4, 5], [0.5, 1, 2, 3, 4]]
    assert read(content, id_column=True).values.tolist() == [[7], [8]]


def test_brackets_before_a_column_of_ids_are_the_vectors(read):
    found = read('embedding,id\n"[1, 0, 1]",7\n"[0, 1, 1]",9')
    assert (found.ids, found.values.tolist()) == (["7", "9"], [[1, 0, 1], [0, 1, 1]])


def test_the_last_of_overlapping_readers_restores_the_csv_modules_limit():
    usual, first, second = csv.field_size_limit(), cells.allow_any_cell_size(), cells.allow_any_cell_size()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert csv.field_size_limit() == cells.MAX_CELL_CHARACTERS
    assert csv.field_size_limit() == usual
