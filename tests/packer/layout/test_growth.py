"""Inputs whose cost could grow with the product of two sizes. The tests count work, not time."""

import pytest

import packer
from packer.layout.folders import sidecars
from packer.layout.tables.matching.matcher import PathMatcher
from tests.support.helpers import pack_of, rebuild, stored, write


def calls_of(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or real(*args))
    return calls


def test_a_name_that_every_folder_has_is_searched_once(tmp_path, monkeypatch):
    rows = [(f"clip{i}", f"part{j}.txt", "ab"[(i + j) % 2]) for i in range(50) for j in range(3)]
    table = tmp_path / "names.csv"
    table.write_text("clip,file,label\n" + "".join(",".join(row) + "\n" for row in rows))
    searches = calls_of(monkeypatch, PathMatcher, "_find_by_tail")
    pack = pack_of(tmp_path, {f"{clip}/{name}": b"x" for clip, name, _ in rows}, labels=table)
    assert stored(pack) == {f"{clip}/{name}": (b"x", label) for clip, name, label in rows}
    assert len(searches) == 3


def test_only_endings_that_may_pair_cost_a_pass_over_the_samples(tmp_path, monkeypatch):
    files = {f"{i}.jpg": b"x" for i in range(200)} | {"0.txt": b"x", "1.jpg.json": b"1"}
    write(tmp_path / "source", files | {f"gone{i}.jpg.{i:08x}": b"x" for i in range(50)})
    passes = calls_of(monkeypatch, sidecars, "find_partners")
    report = rebuild(tmp_path, check="none")
    assert (report.samples, report.fields) == (200, ["image", "text", "json"])
    assert len(passes) == 2


def test_leftovers_do_not_become_hundreds_of_fields(tmp_path):
    files = {name: b"x" for i in range(300) for name in (f"{i}.jpg", f"{i}.jpg.{i:08x}")}
    write(tmp_path / "source", files)
    with pytest.raises(packer.PackerError, match=r"300 different endings.*--include"):
        rebuild(tmp_path, check="none")
    assert rebuild(tmp_path, check="none", include="*.jpg").fields == ["image"]
