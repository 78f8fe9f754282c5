"""Every tree and command in layouts.md and label-tables.md."""

import re
import shlex
import shutil

from tests.packer.media.test_values import tone
from tests.support.helpers import ROOT, cli_json, picture, write

CONTENT = {"jpg": picture(0), "png": picture(0, format="PNG"), "wav": tone(), "json": b"{}"}


def test_each_layout_builds_with_its_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = {}
    text = (ROOT / "docs/reference/packing/layouts.md").read_text() + (
        ROOT / "docs/reference/packing/label-tables.md"
    ).read_text()
    for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", text):
        if language == "text":  # what stands right of the names is the first file's content
            root, *rows = (line.split() for line in block.splitlines())
            files = {row[0]: CONTENT.get(row[0].rpartition(".")[2], b"x") for row in rows}
            table = "\n".join(row[1] for row in rows if row[1:]).encode()
            write(root[0], files | ({rows[0][0]: table} if table else {}))
        elif language == "python":
            exec(block)
        else:
            arguments = shlex.split(block)[1:]
            if arguments[1].endswith(".zip"):
                shutil.make_archive("pets", "zip", base_dir="pets")
                arguments += ["-o", "unzipped"]
            report = cli_json(*arguments)
            assert report["skipped"] == []
            found[arguments[1]] = report["samples"], *report["fields"][1:], *report["classes"]
    assert found == {
        **dict.fromkeys(["pets", "pets.zip", "pets-wds"], (4, "cat", "dog")),
        "captions": (2, "text", "json"),
        "streets": (2, "mask"),
        "yolo": (2, "boxes"),
        "dogs": (3, "akita", "pug"),
        "holdout": (2, "dog", "cat"),
        "digits": (4,),
        "breeds": (2, "Bengal", "great_dane"),
        "scans3d": (1, "mask"),
        "birds": (3, "emu", "owl"),
        "scans": (2, "bad", "good"),
    }
    assert cli_json("info", "series-wds")["samples"] == 100
