"""The changes of `deferred`, made to a Lance dataset that holds each photo in a row.

Lance is told which rows change, so it scans no folder and checks no image.
"""

import io
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks import files
from benchmarks.commands import expect
from benchmarks.costs import Cost, CountingEmbedder, measured

FRAGMENTS = 16  # as many as a pack has shards


def costs(folder: Path, photos: list[str], chosen: list[list[str]]) -> Iterator[dict[str, Cost]]:
    """Yield all costs, once. `chosen` are to be relabelled, deleted, edited and added."""
    import lance
    import pyarrow as pa

    relabelled, deleted, edited, added = chosen
    vector = pa.list_(pa.float32(), CountingEmbedder.SIZE)
    schema = pa.schema({"path": pa.string(), "label": pa.string(), "image": pa.large_binary()})

    def rows(paths: list[str], prefix: str = "") -> Any:
        names, labels = [prefix + p for p in paths], [Path(p).parent.name for p in paths]
        return pa.record_batch([names, labels, list(map(files.read, paths))], schema)

    def among(paths: list[str]) -> str:
        return "path IN ({})".format(", ".join("'{}'".format(p.replace("'", "''")) for p in paths))

    def merge(table: Any) -> None:
        mode = "rewrite_rows" if "image" in table.column_names else "rewrite_columns"
        merger = lance.dataset(folder).merge_insert("path").when_matched_update_all()
        merger.write_mode(mode).execute(table)

    def embed(batch: Any) -> Any:
        images = [
            Image.open(io.BytesIO(data)).convert("RGB") for data in batch["image"].to_pylist()
        ]
        return pa.array(embedder(images), vector)

    def write() -> None:
        batches = (rows(photos[i : i + 100]) for i in range(0, len(photos), 100))
        lance.write_dataset(batches, folder, schema, max_rows_per_file=len(photos) // FRAGMENTS + 1)

    def update() -> None:
        lance.dataset(folder).update({"label": "'fixed'"}, where=among(relabelled))
        lance.dataset(folder).delete(among(deleted))

    def merge_labels() -> None:
        merge(pa.table({"path": relabelled, "label": ["fixed"] * len(relabelled)}))
        lance.dataset(folder).delete(among(deleted))

    def add_column() -> None:
        @lance.batch_udf(pa.schema({"embedding": vector}))
        def column(batch: Any) -> Any:
            return pa.record_batch({"embedding": embed(batch)})

        lance.dataset(folder).add_columns(column, read_columns=["image"], batch_size=64)

    def fill_column() -> None:
        new = lance.dataset(folder).to_table(["path", "image"], filter="embedding IS NULL")
        merge(pa.table({"path": new["path"], "embedding": embed(new)}))

    def timed(step: Callable[[], None]) -> Cost:
        with measured(folder) as cost:
            start, seen = time.perf_counter(), embedder.seen
            step()
            cost.seconds, cost.seen = time.perf_counter() - start, embedder.seen - seen
        return cost

    embedder = CountingEmbedder()
    files.remove(folder)
    found = {"build": timed(write), "relabel": timed(update)}
    lance.dataset(folder, version=1).restore()
    found["relabel by merge"] = timed(merge_labels)
    expect("relabelled rows", lance.dataset(folder).count_rows("label = 'fixed'"), len(relabelled))
    found["edit"] = timed(lambda: merge(pa.Table.from_batches([rows(edited)])))
    found["derive"] = timed(add_column)
    lance.write_dataset(rows(added, "added"), folder, mode="append")
    found["derive again"] = timed(fill_column)
    filled = lance.dataset(folder).count_rows("embedding IS NOT NULL")
    expect("rows with an embedding", filled, len(photos) - len(deleted) + len(added))
    files.remove(folder)
    yield found
