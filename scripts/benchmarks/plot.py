"""Draw docs/benchmarks.png from the tables on the page, so that the two always agree."""

from matplotlib.figure import Figure

from benchmarks.report import PAGE, published, replace_block

PANELS = {
    "Packing CIFAR": "seconds, less is better",
    "Undecoded, warm cache": "samples/s",
    "Decoded to uint8 batches": "samples/s",
    "Photos, random-resized-crop 224 and flip": "images/s",
}


def draw() -> None:
    tables = {title: [r for r in published(title) if r[1][0].isdigit()] for title in PANELS}
    tables = {title: rows for title, rows in tables.items() if rows}
    if not tables:
        return
    heights = [len(rows) + 1 for rows in tables.values()]
    figure = Figure((9, 0.22 * sum(heights) + 0.7 * len(tables)), layout="constrained")
    panels = figure.subplots(len(tables), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, rows) in zip(panels, tables.items()):
        names = [row[0].replace("`", "") for row in rows]
        values = [float(row[1].replace(",", "")) for row in rows]
        colours = ["#1f6feb" if name.startswith("packer") else "#9aa4af" for name in names]
        bars = axes.barh(names, values, color=colours)
        axes.bar_label(bars, [row[1] for row in rows], padding=3)
        axes.set_title(f"{title} ({PANELS[title]})", loc="left", fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.15 * max(values)), ylim=(len(rows) - 0.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)
    replace_block("plot", "![The headline tables as bar charts](benchmarks.png)")
