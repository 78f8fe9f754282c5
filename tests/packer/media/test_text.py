"""Text files."""

from tests.support.helpers import rebuild, write
from tests.support.samples import by_path


def test_text_in_other_encodings(tmp_path):
    files = {f"{e}.txt": "café".encode(e) for e in ("utf-8", "utf-16", "utf-16-be", "cp1252")}
    write(tmp_path / "source", files)
    (warning,) = rebuild(tmp_path).warnings
    assert "1 suspect file" in warning
    assert {sample["text"] for sample in by_path(tmp_path / "pack").values()} == {"café"}
