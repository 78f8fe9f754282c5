"""Draw the README's plot and table from docs/internals/benchmarks.md, so that they always agree."""

from matplotlib.figure import Figure

from benchmarks.report import PAGE, published, replace_block
from benchmarks.settings import FORMATS, ROOT

PANELS = {
    "Decoded to uint8 batches": "CIFAR JPEGs, decoded",
    "Photos, random-resized-crop 224 and flip": "Photos, random crop and flip",
}
CHOICES = {
    "wds": "webdataset or Hugging Face should read it too",
    "lmdb": "other programs look samples up by key",
    "hdf5": "files are tiny, or h5py should read it",
}


def draw() -> None:
    tables = {title: [r for r in published(title) if r[1][0].isdigit()] for title in PANELS}
    if not all(tables.values()):
        return
    most_rows = max(map(len, tables.values()))
    figure = Figure((10, 0.6 + 0.25 * most_rows), layout="constrained")
    for axes, (title, rows) in zip(figure.subplots(1, len(tables)), tables.items()):
        names = [row[0].replace("`", "") for row in rows]
        values = [float(row[1].replace(",", "")) for row in rows]
        colours = ["#1f6feb" if name.startswith("packer") else "#9aa4af" for name in names]
        bars = axes.barh(names, values, color=colours)
        axes.bar_label(bars, [row[1] for row in rows], padding=3)
        axes.set_title(f"{PANELS[title]}, images/s", loc="left", fontsize=10, fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.2 * max(values)), ylim=(len(rows) - 0.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)
    replace_block("plot", "![Images per second, against the peers](benchmarks.png)")
    _tabulate_formats()


def _tabulate_formats() -> None:
    packing, reading = (
        {row[0]: row for row in published(title)}
        for title in ("Packing CIFAR", "Undecoded, warm cache")
    )
    if packing:
        lines = ["| Format | Choose it if | Pack, s | Size, MB | Read undecoded, samples/s |"]
        lines.append("|---|---|---|---|---|")
        for fmt in FORMATS:
            packed, read = packing[f"packer {fmt}"], reading[f"packer {fmt}"]
            lines.append(f"| `{fmt}` | {CHOICES[fmt]} | {packed[1]} | {packed[4]} | {read[1]} |")
        replace_block("formats", "\n".join(lines), ROOT / "README.md")
