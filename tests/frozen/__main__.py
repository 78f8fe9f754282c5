import json
import shutil
import tempfile
from pathlib import Path

import packer
from packer.pack.snapshot import VERSION
from tests.frozen import FOLDER, LOADERS, loader
from tests.support.helpers import FORMATS, cli, picture, write


def source(count):
    rows, files = ["file,label,split,weight"], {}
    for i in range(count):
        files[f"{i}.png"] = picture(i, (2, 2), "PNG")
        files[f"{i}.txt"] = "é".encode() * (1 + i * 7 % 10)
        label, split = ("cat", "dog", "cat", "emu")[i % 4], "val" if i < 3 else "train"
        rows.append(f"{i}.png,{label},{split},{i / 4}")
    return files | {"labels.csv": "\n".join(rows).encode()}


def write_pack(folder, fmt, pack):
    """With a tag, a removed snapshot, and names of two generations."""
    options = {"labels": "labels.csv", "label_column": "label", "shard_size": "32kB", "workers": 1}
    for count in (18, 19, 20, 22):
        packer.build(write(folder, source(count)), fmt, pack, **options)
        if count == 18:
            cli("tag", pack, "first")
        if count == 20:
            cli("gc", pack, "--keep", 0)
    for own in ("ledger", "tmp"):
        shutil.rmtree(pack / ".packer" / own)
    (pack / ".packer/lock").unlink()


def record(pack, name):
    """A state from the middle of epoch 1, what followed it, and the epoch after."""
    running = loader(pack, name)
    running.set_epoch(1)
    steps = iter(running)
    next(steps)
    return {"state": running.state_dict(), "rest": list(steps), "next": list(running)}


target, records = FOLDER / f"v{VERSION}", {}
target.mkdir()
for fmt in FORMATS:
    with tempfile.TemporaryDirectory() as temporary:
        write_pack(Path(temporary), fmt, target / fmt)
    for name in LOADERS if fmt == "wds" else ["plain"]:
        records[f"{fmt}/{name}"] = record(target / fmt, name)
lines = (f"{json.dumps(name)}: {json.dumps(its)}" for name, its in records.items())
(target / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
