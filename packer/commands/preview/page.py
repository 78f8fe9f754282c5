"""The page itself. It has no script, and Jinja escapes every value that goes into it."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import jinja2
import numpy as np

from packer.base.text import count
from packer.base.units import show_size
from packer.commands.preview.gallery import extremes

_CLASS_ROWS, _SPLITS, _SKIPPED_ROWS = 1000, 12, 200
# Controls, bytes that are not UTF-8, and the marks that reverse the text after them.
_UNSHOWABLE = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]"
)


def render(pack: dict[str, Any], **parts: Any) -> bytes:
    """`pack` is what `packer info` reports."""
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(n="{:,}".format, of=count, size=show_size, short=_short)
    page = environment.from_string(_TEMPLATE).render(
        pack=pack, style=_STYLE, balance=_balance(pack), skipped=_skipped(pack), **parts
    )
    return _UNSHOWABLE.sub(_spelled, page).encode()


def _spelled(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code & 255:02x}" if code < 256 or code >> 7 == 0xDC80 >> 7 else f"\\u{code:04x}"


def _short(value: Any, most: int = 200) -> str:
    """The start and the end, since that is where paths differ."""
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"


def _balance(pack: dict[str, Any]) -> dict[str, Any] | None:
    splits = {name: its for name, its in pack["class_counts"].items() if its}
    if not splits:
        return None
    names, counts = pack["classes"], np.array([list(its.values()) for its in splits.values()])
    totals = counts.sum(axis=0)
    ids = np.arange(len(names)) if len(names) <= _CLASS_ROWS else np.flatnonzero(totals)
    rows = [
        {
            "id": i,
            "name": names[i],
            "counts": counts[:_SPLITS, i].tolist(),
            "total": int(totals[i]),
            "width": 100 * totals[i] / max(1, totals.max()),
        }
        for i in extremes(ids, totals[ids], _CLASS_ROWS).tolist()
    ]
    return {"splits": list(splits)[:_SPLITS] if len(splits) > 1 else [], "rows": rows}


def _skipped(pack: dict[str, Any]) -> dict[str, Any]:
    """Files from each reason in turn, so that a common one does not crowd out the others."""
    reasons: Counter[str] = Counter()
    turns = []
    for file in pack["skipped"]:
        reason = file["reason"].partition(" (")[0]
        reasons[reason] += 1
        turns.append(reasons[reason])
    shown = np.sort(np.argsort(turns, kind="stable")[:_SKIPPED_ROWS])
    return {"reasons": reasons.most_common(8), "files": [pack["skipped"][i] for i in shown]}


_STYLE = """
:root { color-scheme: light dark; --line: #8884; --soft: #8881; --dim: light-dark(#667, #aab);
  --bar: #4a7fd6; --bad: light-dark(#b3261e, #ff8a80) }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1200px; margin: auto; padding: 24px;
  overflow-wrap: anywhere }
h1 { margin: 0; font-size: 26px } h2 { margin: 32px 0 10px; border-bottom: 1px solid var(--line) }
h3 { margin: 12px 0 6px; font-size: 15px } p { margin: 6px 0 }
small, .dim { color: var(--dim); font-weight: normal } .bad { color: var(--bad) }
nav a { margin-right: 14px }
#warnings li { list-style: none; margin: 6px 0; padding: 6px 12px; background: #f9a82522;
  border-left: 4px solid #f9a825 } #warnings ul { padding: 0 }
.scroll { max-height: 480px; overflow: auto }
table { border-collapse: collapse; width: 100% }
th { position: sticky; top: 0; background: Canvas }
td, th { padding: 3px 10px; text-align: left; border-bottom: 1px solid var(--line) }
.n { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
td.n:first-child { width: 3em } td.bar { width: 40% }
td.bar div { height: 12px; background: var(--bar) }
.row { display: flex; flex-wrap: wrap; gap: 8px } .row.wide { gap: 4px 28px }
.group { max-width: 100% } .group h3 { contain: inline-size; min-width: 112px }
figure { margin: 0; font-size: 11px; line-height: 1.3; max-width: 100% }
figcaption { contain: inline-size } figure .row { gap: 2px }
.tile { width: 112px } .tile.words { width: 180px } .tile small { display: block; font-size: 11px }
.tile img, .tile svg, .tile .box { display: block; box-sizing: border-box; width: 100%;
  height: 112px; background: var(--soft); border-radius: 4px }
.tile img { object-fit: contain } .tile img[src^="data:image/png"] { image-rendering: pixelated }
.box { padding: 5px; overflow: auto; white-space: pre-wrap; font-size: 12px }
audio { display: block; width: 112px; height: 28px }
polyline { fill: none; stroke: var(--bar); vector-effect: non-scaling-stroke }
polyline:nth-child(2) { stroke: #e8710a } polyline:nth-child(3) { stroke: #1e8e3e }
polyline:nth-child(4) { stroke: #a142f4 }
.chart { width: 260px } .chart, .list { font-size: 13px; margin-bottom: 10px }
.bars { display: flex; align-items: end; gap: 1px; height: 80px;
  border-bottom: 1px solid var(--line) }
.bars i { flex: 1; background: var(--bar) } .ends { display: flex; justify-content: space-between }
"""

_TEMPLATE = """\
{% macro card(sample, labelled) %}
<figure><div class="row">
{% for tile in sample.tiles %}
<div class="tile{{ ' words' if 'text' in tile }}" title="{{ tile.field | short }}">
{% if "picture" in tile %}<img src="{{ tile.picture }}" alt="{{ tile.field | short }}">
{% elif "lines" in tile %}<svg viewBox="0 0 100 100" preserveAspectRatio="none">
{% for points in tile.lines %}<polyline points="{{ points }}"/>{% endfor %}</svg>
{% elif "text" in tile %}<div class="box" dir="auto">{{ tile.text }}</div>
{% else %}<div class="box bad">{{ tile.field | short }}: {{ tile.problem | short }}</div>
{% endif %}
{% if "sound" in tile %}<audio controls preload="none" src="{{ tile.sound }}"></audio>{% endif %}
{% if "note" in tile %}<small>{{ tile.note }}</small>{% endif %}
</div>
{% endfor %}
</div><figcaption>
{% if sample.split %}<b class="split">{{ sample.split | short }}</b> {% endif %}
<bdi class="path">{{ sample.path | short }}</bdi>
{% if labelled and sample.label is not none %}
<div>label: <b class="label">{{ sample.label | short }}</b></div>
{% endif %}
{% for name, value in (sample.metadata.items() | list)[:4] if value is not none %}
<div class="dim">{{ name | short(40) }}: <bdi>{{ value | short(120) }}</bdi></div>
{% endfor %}
</figcaption></figure>
{% endmacro %}
{% macro chart(it) %}
<div class="chart"><b>{{ it.title | short }}</b>
{% if it.bars %}
median {{ it.median }}
<div class="bars">
{% for bar in it.bars %}
<i style="height:{{ [bar.height, 2 if bar.count else 0] | max | round }}%" \
title="{{ bar.range }}: {{ bar.count | n }}"></i>
{% endfor %}
</div>
<div class="ends"><span>{{ it.low }}</span><span>{{ it.high }}</span></div>
{% else %}
{{ it.low }} for all<br>
{% endif %}
<small>of {{ it.measured | of("sample") }}{{ ", on a log scale" if it.logarithmic }}</small></div>
{% endmacro %}
<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" \
content="default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ pack.pack | short }}: preview</title><style>{{ style | safe }}</style></head><body>
<h1>{{ pack.pack | short }}</h1>
<p id="summary">{{ pack.samples | of("sample") }}
{% if pack.splits %}
({% for name, samples in (pack.splits.items() | list)[:12] %}\
{{ name | short }} {{ samples | n }}{{ ", " if not loop.last }}{% endfor %}\
{{ ", …" if pack.splits | length > 12 }})
{% endif %}
{% if pack.classes %}in {{ pack.classes | length | of("class") }} {% endif %}
· {{ pack.shards | of("shard") }}, {{ pack.format }}, {{ pack.size | size }}</p>
<p class="dim">Snapshot {{ pack.snapshot }} of {{ pack.time }}, from {{ pack.source | short }}</p>
<nav>
{% if balance %}<a href="#classes">Classes</a>{% endif %}
<a href="#duplicates">Duplicates ({{ pack.duplicates.groups | n }})</a>
<a href="#samples">Samples</a>
<a href="#sizes">Sizes</a>
<a href="#skipped">Skipped files{% if knows_skipped %} ({{ pack.skipped | length | n }})\
{% endif %}</a></nav>
{% if pack.warnings %}
<section id="warnings"><ul>
{% for warning in pack.warnings[:50] %}<li>{{ warning | short(2000) }}</li>{% endfor %}
</ul></section>
{% endif %}
{% if balance %}
<section id="classes"><h2>Classes</h2>
{% if balance.rows | length < pack.classes | length %}
<p class="dim">The {{ balance.rows | length | n }} largest and smallest that have samples.
<code>packer info --json</code> counts them all.</p>
{% endif %}
{% if pack.label_type == "multi" %}<p class="dim">A sample counts for each label.</p>{% endif %}
<div class="scroll"><table><thead><tr><th class="n">id</th><th>class</th>
{% for name in balance.splits %}<th class="n">{{ name | short }}</th>{% endfor %}
<th class="n">total</th><th></th></tr></thead><tbody>
{% for row in balance.rows %}
<tr><td class="n dim">{{ row.id }}</td><td>{{ row.name | short }}</td>
{% for n in row.counts if balance.splits %}<td class="n{{ ' bad' if not n }}">{{ n | n }}</td>\
{% endfor %}
<td class="n">{{ row.total | n }}</td>
<td class="bar"><div style="width:{{ row.width | round(1) }}%"></div></td></tr>
{% endfor %}
</tbody></table></div></section>
{% endif %}
{% if targets %}
<section id="targets"><h2>Targets</h2>
<div class="row wide">{% for it in targets %}{{ chart(it) }}{% endfor %}</div></section>
{% endif %}
<section id="duplicates"><h2>Exact duplicates</h2>
{% set found = pack.duplicates %}
{% if found.groups %}
<p>{{ found.groups | of("group") }} of samples with the same {{ found.field | short }}, byte for
byte: {{ found.across_splits | n }} across splits, {{ found.with_different_labels | n }} with
different labels.
{% if found.groups > duplicates | length %}The {{ duplicates | length }} gravest follow.{% endif %}
<code>packer info --duplicates</code> lists every copy.</p>
<div class="row wide">
{% for group in duplicates %}
<div class="group"><h3>{{ group.copies | n }} copies\
{% if group.leak %} <span class="bad">across splits</span>{% endif %}\
{% if group.conflict %} <span class="bad">with different labels</span>{% endif %}</h3>
<div class="row">{% for sample in group.cards %}{{ card(sample, true) }}{% endfor %}</div></div>
{% endfor %}
</div>
{% else %}
<p>No two samples have the same {{ found.field | short }}, byte for byte.</p>
{% endif %}
</section>
<section id="samples"><h2>Samples</h2>
{% if left_out %}
<p class="dim">The largest and the smallest classes, leaving out {{ left_out | n }}.
<code>--class NAME</code> shows any.</p>
{% endif %}
<div class="row wide">
{% for group in groups %}
<div class="group"><h3><bdi>{{ group.title | short }}</bdi> \
<small>{{ group.samples | n }}</small></h3><div class="row">
{% for sample in group.cards %}{{ card(sample, pack.label_type in ("multi", "float")) }}{% endfor %}
</div></div>
{% endfor %}
</div></section>
<section id="sizes"><h2>Sizes</h2>
{% for field in fields %}
<h3>{{ field.name | short }} <small>{{ field.files | of("file") }}, {{ field.size }}</small></h3>
<div class="row wide">
{% for it in field.charts %}{{ chart(it) }}{% endfor %}
{% if field.images %}
{% for title, key in [("Commonest", "commonest"), ("Formats", "formats")] %}
<div class="list"><b>{{ title }}</b>
{% for name, n in field.images[key].items() %}
<div>{{ name }} <small>({{ n | n }})</small></div>
{% endfor %}
</div>
{% endfor %}
{% endif %}
</div>
{% endfor %}
</section>
<section id="skipped"><h2>Skipped files</h2>
{% if skipped.files %}
<p>{{ pack.skipped | length | of("file") }}:
{% for reason, n in skipped.reasons %}{{ reason | short }} <small>({{ n | n }})</small>\
{{ "." if loop.last else "; " }}{% endfor %}
{% if skipped.files | length < pack.skipped | length %}
These are {{ skipped.files | length }} of them; <code>packer info --json</code> names them all.
{% endif %}
</p><div class="scroll"><table><thead><tr><th>path</th><th>reason</th></tr></thead><tbody>
{% for file in skipped.files %}
<tr><td>{{ file.path | short }}</td><td>{{ file.reason | short(400) }}</td></tr>
{% endfor %}
</tbody></table></div>
{% elif knows_skipped %}
<p>None on record from the last build.</p>
{% else %}
<p>They are recorded only for the latest snapshot, if a build made it.</p>
{% endif %}
</section>
</body></html>
"""
