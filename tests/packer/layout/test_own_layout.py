"""Options that change the samples of a source which knows them itself, here another pack."""

import pytest

import packer
from packer.base.errors import UsageError
from packer.pack.history import History
from packer.storage import open_store
from tests.support.detection import annotated, images_of, scenes
from tests.support.helpers import pack_of, write


@pytest.fixture(scope="module")
def pack_of_boxes(tmp_path_factory):
    found = scenes(3)
    files, boxes = annotated("coco", found)
    return pack_of(tmp_path_factory.mktemp("boxes"), images_of(found) | files, boxes=boxes)


def content_of(pack):
    return History(open_store(pack)).head.content


def test_corrections_of_boxes_are_refused(pack_of_boxes, tmp_path):
    write(tmp_path, {"fixes.csv": b"file,label\n%s.jpg,red\n" % min(scenes(3)).encode()})
    with pytest.raises(UsageError, match=r"fixes\.csv cannot correct .* boxes"):
        packer.build(pack_of_boxes, out=tmp_path / "new", corrections=tmp_path / "fixes.csv")


def test_a_class_list_for_boxes_need_not_name_the_background(pack_of_boxes, tmp_path):
    write(tmp_path, {"classes.txt": b"blue\nred\n"})
    classes = tmp_path / "classes.txt"
    report = packer.build(pack_of_boxes, out=tmp_path / "new", classes=classes, workers=1)
    assert (report.classes, report.warnings) == (["__background__", "blue", "red"], [])


def test_naming_the_kind_that_a_field_has_changes_nothing(pack_of_boxes, tmp_path):
    packer.build(pack_of_boxes, out=tmp_path / "new", kind="jpg=image", workers=1)
    (field,) = content_of(tmp_path / "new").fields
    assert field.has_boxes and field == content_of(pack_of_boxes).fields[0]


def test_metadata_that_a_table_replaces_is_named(tmp_path):
    files = {"a.bin": b"a", "b.bin": b"b", "old.csv": b"file,label,age\na.bin,x,3\nb.bin,y,4\n"}
    pack = pack_of(tmp_path, files, labels="old.csv")
    write(tmp_path, {"new.csv": b"file,label,site\na.bin,x,north\nb.bin,y,south\n"})
    report = packer.build(pack, out=tmp_path / "new", labels=tmp_path / "new.csv", workers=1)
    (warning,) = report.warnings
    assert "new.csv replaces the source's own, so the pack lacks age" in warning
    assert content_of(tmp_path / "new").metadata == ("site",)
