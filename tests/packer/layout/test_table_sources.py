"""Tables in other formats and places, tables that go together, and corrections."""

import openpyxl
import pandas as pd
import pytest

import readers
from packer import PackerError
from tests.packer.layout.test_guesses import build, table, texts
from tests.support.helpers import cli, rebuild, stored, write

FILES = texts("a.txt", "b.txt", "c.txt")
FRAME = pd.DataFrame({"file": list(FILES), "label": ["bär", "emu", "bär"], "age": [3, 4, 5]})


def column(tmp_path, name, **arguments):
    found = readers.open_dataset(tmp_path / "pack", **arguments).table()
    return [value for _, value in sorted(zip(found["path"], found[name]))]


def with_tables(tmp_path, *tables, **options):
    named = {f"{name}": table(*rows) for name, *rows in tables}
    return build(tmp_path, FILES | named, labels=list(named), **options)


@pytest.mark.parametrize("form", ["frame", "arrow", "parquet", "xlsx"])
def test_other_formats(tmp_path, form):
    labels = tmp_path / f"t.{form}"
    if form == "parquet":
        FRAME.to_parquet(labels)
    elif form == "xlsx":
        book = openpyxl.Workbook()
        for row in [["Survey of 2020"], [], list(FRAME), *FRAME.to_numpy().tolist()]:
            book.active.append(row)
        book.save(labels)
    else:
        labels = FRAME if form == "frame" else pytest.importorskip("pyarrow").table(FRAME)
    build(tmp_path, FILES, labels=labels)
    assert column(tmp_path, "label") == ["bär", "emu", "bär"]
    assert list(map(str, column(tmp_path, "age"))) == ["3", "4", "5"]
    assert not rebuild(tmp_path, labels=labels).committed


@pytest.mark.parametrize(("name", "start"), [("t.parquet", b"PAR1"), ("t.xlsx", b"PK\x03\x04")])
def test_a_damaged_binary_table_is_named(tmp_path, name, start):
    with pytest.raises(PackerError, match=name):
        build(tmp_path, FILES | {name: start + b"\0junk" * 9 + start}, labels=name)


def test_frames_by_split(tmp_path):
    report = build(tmp_path, FILES, labels={"train": FRAME[:2], "val": FRAME[2:]})
    assert report.splits == {"train": 2, "val": 1}


def test_tables_and_class_lists_at_urls(tmp_path, web):
    write(tmp_path, {"t.csv": FRAME.to_csv(index=False).encode(), "c.txt": "emu\nbär".encode()})
    report = build(
        tmp_path,
        FILES,
        labels=web.publish(tmp_path / "t.csv"),
        classes=web.publish(tmp_path / "c.txt"),
    )
    assert (report.classes, column(tmp_path, "label_id")) == (["emu", "bär"], [1, 0, 1])
    with pytest.raises(PackerError, match=r"gone\.csv"):
        rebuild(tmp_path, labels=web.publish(tmp_path / "gone.csv"), reconfigure=True)


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1251", "кошка"), ("shift_jis", "ねこ"), ("gbk", "动物")]
)
def test_another_code_page_is_never_read_silently(tmp_path, encoding, name):
    write(tmp_path / "source", FILES | {"t.csv": f"file,label\na.txt,{name}".encode(encoding)})
    result = cli("build", tmp_path / "source", "--labels", "t.csv", "--dry-run", code=None)
    assert "--encoding" in result.stderr
    assert rebuild(tmp_path, labels="t.csv", encoding=encoding).classes == [name]


def test_several_rows_give_lists(tmp_path, fmt):
    rows = "file,caption,author", "a.txt,one,x", "b.txt,two,y", "a.txt,three,x", "c.txt,four,z"
    with_tables(tmp_path, ("t.csv", *rows), fmt=fmt, no_labels=True)
    assert column(tmp_path, "caption") == [["one", "three"], ["two"], ["four"]]
    assert column(tmp_path, "author") == ["x", "y", "z"]
    batch = next(iter(readers.Loader(readers.open_dataset(tmp_path / "pack", as_dict=True), 3)))
    assert sorted(batch["caption"]) == [["four"], ["one", "three"], ["two"]]


def test_one_new_row_does_not_turn_a_column_into_lists(tmp_path):
    with_tables(tmp_path, ("t.csv", "file,caption", "a.txt,one"))
    with pytest.raises(PackerError, match=r"line 2 and line 3 conflict.*--reconfigure"):
        with_tables(tmp_path, ("t.csv", "file,caption", "a.txt,one", "a.txt,two"))


def test_tables_are_joined_by_a_shared_id(tmp_path):
    files = "files.csv", "item_id,file", "7,a.txt", "8,b.txt", "9,c.txt"
    with_tables(tmp_path, ("kinds.csv", "item_id,label", "9,z", "7,x", "8,y"), files)
    assert column(tmp_path, "label") == ["x", "y", "z"]


def test_a_list_of_ids_beats_files_that_are_named_like_ids(tmp_path):
    tables = {"images.txt": table("1 2.bin", "2 1.bin"), "labels.txt": table("1 cat", "2 dog")}
    build(tmp_path, texts("1.bin", "2.bin") | tables, labels=list(tables))
    assert column(tmp_path, "label") == ["dog", "cat"]


def test_a_list_of_classes_is_not_joined_as_if_it_were_about_files(tmp_path):
    images = "images.lst", "1 a.txt", "2 b.txt", "3 c.txt"
    with pytest.raises(PackerError, match=r"No column of classes\.lst names a file"):
        with_tables(tmp_path, images, ("classes.lst", "1 cat"))


def test_two_tables_describe_the_same_files(tmp_path):
    labels = "one.csv", "file,label", "a.txt,x", "b.txt,y", "c.txt,x"
    with_tables(tmp_path, labels, ("two.csv", "file,age", "c.txt,5", "a.txt,3"))
    assert (column(tmp_path, "label"), column(tmp_path, "age")) == (
        ["x", "y", "x"],
        ["3", None, "5"],
    )


@pytest.mark.parametrize(
    ("rows", "options", "labels"),
    [
        (("1,0,0", "0,0,1", "1,0,0"), {}, ["Mole", "Wart", "Mole"]),
        (("1.0,0.0,0.0e+00", "0,1,1", "0,0,0"), {}, [["Mole"], ["Scar", "Wart"], []]),
        (("1,-1,1", "-1,-1,1", "-1,-1,-1"), {}, [["Mole", "Wart"], ["Wart"], []]),
        (
            ("1,,", ",,1", "1,,1"),
            {"label_column": ["Mole", "Scar", "Wart"]},
            [["Mole"], ["Wart"], ["Mole", "Wart"]],
        ),
        (
            ("1,0,0", "0,0,1", "0,0,1"),
            {"label_column": ["Wart", "Mole"], "label_type": "class"},
            ["Mole", "Wart", "Wart"],
        ),
        (
            ("1,-1,0", "0,0,1", "0,0,1"),
            {"label_column": ["Mole", "Scar"]},
            [[1, -1], [0, 0], [0, 0]],
        ),
    ],
)
def test_a_column_for_each_class(tmp_path, rows, options, labels):
    rows = (f"{file},{row}" for file, row in zip(FILES, rows))
    report = with_tables(tmp_path, ("t.csv", "file,Mole,Scar,Wart", *rows), **options)
    assert column(tmp_path, "label") == labels
    if report.label_type != "float":
        assert report.classes == options.get("label_column", ["Mole", "Scar", "Wart"])


@pytest.mark.parametrize(
    ("tables", "options", "splits"),
    [
        (
            [("t.csv", "file,fold", "a.txt,1", "b.txt,2.0", "c.txt,3")],
            {"split_column": "fold:2=val,*=train"},
            {"train": 2, "val": 1},
        ),
        (
            [("t.csv", "file,split", "a.txt,train", "b.txt,val")],
            {"split_column": "none", "no_labels": True},
            {},
        ),
        ([("test_list.lst", "a.txt")], {}, {"train": 2, "test": 1}),
        (
            [("trainval.lst", "a.txt 0", "b.txt 1"), ("test.lst", "c.txt 1")],
            {},
            {"trainval": 2, "test": 1},
        ),
    ],
)
def test_splits_from_tables(tmp_path, tables, options, splits):
    assert with_tables(tmp_path, *tables, **options).splits == splits


def test_a_cell_that_the_split_flag_does_not_explain_is_refused(tmp_path):
    with pytest.raises(PackerError, match=r"t\.csv, line 3: .* '2'"):
        with_tables(tmp_path, ("t.csv", "file,f", "a.txt,1", "b.txt,2"), split_column="f:1=train")


def test_a_split_before_a_table_and_a_name_with_an_equals_sign(tmp_path):
    tables = {"val=x.csv": table("file,label", "a.txt,x"), "x.csv": table("file,label", "b.txt,y")}
    assert build(tmp_path, FILES | tables, labels="val=x.csv").classes == ["x"]
    report = rebuild(tmp_path, labels=["fit=val=x.csv", "held=x.csv"], reconfigure=True)
    assert report.splits == {"fit": 1, "held": 1}


def test_a_list_holds_files_of_the_training_folder_out(tmp_path):
    files = texts("train/x/1.txt", "train/y/2.txt", "train/y/3.txt", "test/x/4.txt")
    report = build(tmp_path, files | {"val.lst": b"train/y/3.txt"}, labels="val.lst")
    assert (report.splits, report.warnings) == ({"train": 2, "val": 1, "test": 1}, [])


def test_a_row_of_the_training_table_does_not_label_a_test_file(tmp_path):
    files = texts("train/2.txt", "train/3.txt", "test/1.txt")
    build(
        tmp_path, files | {"train.csv": table("id,label", "1,x", "2,y", "3,x")}, labels="train.csv"
    )
    assert column(tmp_path, "label", split="test") == [None]


@pytest.mark.every_format
def test_corrections_apply_to_every_rebuild(tmp_path, fmt):
    build(tmp_path, texts("cat/1.txt", "cat/2.txt", "dog/3.txt", "loose.txt"), fmt=fmt)
    fixes = tmp_path / "fixes.csv"
    fixes.write_text(
        "path,label,corrected_label\ncat/1.txt,cat,dog\ndog/3.txt,dog,\nloose.txt,,0\n"
    )
    assert rebuild(tmp_path, fmt, corrections=fixes).relabelled == 1
    build(tmp_path, texts("dog/4.txt"), fmt=fmt, corrections=fixes)
    labels = {path: label for path, (_, label) in stored(tmp_path / "pack").items()}
    assert labels == {
        "cat/1.txt": "dog",
        "cat/2.txt": "cat",
        "dog/3.txt": "dog",
        "dog/4.txt": "dog",
        "loose.txt": "cat",
    }
    with pytest.raises(PackerError, match="corrections"):
        rebuild(tmp_path, fmt)


@pytest.mark.parametrize(
    ("labels", "fix", "expected"),
    [
        (("0.5", "1.5"), "'-2.5", [-2.5, 1.5]),
        (("x|y", "y"), '"[""x""]"', [["x"], ["y"]]),
        (("0", "3"), "2", ["2", "3"]),
        (("x", "y"), "z", ["z", "y"]),
    ],
)
def test_corrections_of_each_label_type(tmp_path, labels, fix, expected):
    write(tmp_path, {"fixes.csv": table("path,label", f"a.txt,{fix}")})
    rows = "t.csv", "file,label", f"a.txt,{labels[0]}", f"b.txt,{labels[1]}"
    report = with_tables(tmp_path, rows, corrections=tmp_path / "fixes.csv")
    assert column(tmp_path, "label") == expected
    assert any("adds classes" in warning for warning in report.warnings) == (fix == "z")


def test_corrections_that_cannot_apply(tmp_path):
    files = texts("train/x/1.txt", "test/2.txt")
    build(tmp_path, files | {"f.csv": b"path,label\n"}, corrections="f.csv", classes=["x"])
    for row, message in [("1.txt,z", "line 2: z is neither"), ("2.txt,x", "split has no labels")]:
        with pytest.raises(PackerError, match=message):
            build(tmp_path, {"f.csv": table("path,label", row)}, corrections="f.csv", classes=["x"])


def test_a_job_takes_these_flags_as_keys(tmp_path):
    job = """
        [jobs.set]
        source = "source"
        out = "pack"
        labels = { train = "one.csv", val = "two.csv" }
        label_pattern = '^(\\w+)'
        corrections = "fixes.csv"
        encoding = "cp1251"
        kind = ["note=text"]
        workers = 1
    """
    tables = {
        "one.csv": "file,label\na.note,кот 1\nb.note,пёс 2",
        "two.csv": "file,label\nc.note,кот 3",
        "fixes.csv": "path,label\nc.note,пёс",
    }
    write(tmp_path, {name: text.encode("cp1251") for name, text in tables.items()})
    write(tmp_path, {"jobs.toml": job.encode()})
    write(tmp_path / "source", texts("a.note", "b.note", "c.note"))
    cli("run", tmp_path / "jobs.toml")
    assert list(readers.open_dataset(tmp_path / "pack", split="val")) == [("c.note", 1)]


@pytest.mark.parametrize("name", ["cat", "bär", "é", "5 €", "Ærø œuf", "São Tomé"])
@pytest.mark.parametrize(
    ("encoding", "shown"), [("utf-8", "UTF-8"), ("cp1252", "Windows-1252"), ("utf-16", "UTF-16")]
)
def test_the_encoding_of_a_short_table_is_found_and_named(tmp_path, name, encoding, shown):
    files = texts("a.txt") | {"t.csv": f"file,label\na.txt,{name}".encode(encoding)}
    report = build(tmp_path, files, labels="t.csv")
    assert (report.classes, report.warnings) == ([name], [])
    (guess,) = (guess for guess in report.guesses if guess["topic"] == "encoding")
    assert guess["value"] == ("UTF-8" if name.isascii() and encoding == "cp1252" else shown)
