"""The inner loops of `resample`, as vector instructions.

Processors can multiply two pairs of 16-bit numbers and add the products in one instruction. So
both passes put two taps of the same output side by side, beside their two weights.
"""

from __future__ import annotations

from packer.base.system.compiled import vectors
from packer.base.system.compiled.vectors import ArrayArgument, Code, Intrinsic, Value, integer

BLOCK = 8  # the outputs that `sum_along_rows` makes at once
GROUP = 4  # the taps that it loads at once, which as RGB fit into a `LANE`
STRIP = 32  # the outputs that `sum_down_columns` makes at once
LANE = 16  # bytes; shuffles are quickest within these


@Intrinsic
def sum_along_rows(
    code: Code,
    rgb: ArrayArgument,
    row_bytes: Value,
    rows: Value,
    starts: ArrayArgument,
    weights: ArrayArgument,
    groups: Value,
    precision: Value,
    planes: ArrayArgument,
    width: Value,
    plane_length: Value,
    x: Value,
) -> None:
    """Filter some rows of RGB pixels into the block of outputs from `x`, in three planes.

    `starts` has each output's first tap. `weights` is indexed by block, pair of taps, output,
    channel (four, of which the last is unused) and tap.
    """
    builder = code.builder
    first_taps = vectors.load(code, starts, x, BLOCK)
    offsets = [
        builder.mul(builder.extract_element(first_taps, integer(i)), integer(3))
        for i in range(BLOCK)
    ]
    first_weight = builder.mul(builder.mul(x, groups), integer(4 * GROUP))
    with vectors.loop(code, rows) as y:
        total = _new_total(code, precision, 4 * BLOCK)
        with vectors.loop(code, groups) as group:
            start = builder.add(builder.mul(y, row_bytes), builder.mul(group, integer(3 * GROUP)))
            lanes = [vectors.load(code, rgb, builder.add(start, at), LANE) for at in offsets]
            at = builder.add(first_weight, builder.mul(group, integer(4 * GROUP * BLOCK)))
            _add_group(code, total, vectors.join(code, lanes), weights, at)
        result = _to_bytes(code, total, precision)
        place = builder.add(builder.mul(y, width), x)
        for channel in range(3):
            own = vectors.shuffle(code, result, None, range(channel, 4 * BLOCK, 4))
            vectors.store(code, planes, place, own)
            place = builder.add(place, plane_length)


def _add_group(code: Code, total: Value, lanes: Value, weights: ArrayArgument, at: Value) -> None:
    """Add one group of taps to a block's sums. Each output's taps lie in a lane, as RGB."""
    for pair in range(GROUP // 2):
        picks = [
            LANE * output + 3 * (2 * pair + tap) + channel
            for output in range(BLOCK)
            for channel in range(4)
            for tap in range(2)
        ]
        own_weights = vectors.load(code, weights, at, len(picks))
        _add_products(code, total, _pick_words(code, lanes, picks), own_weights)
        at = code.builder.add(at, integer(len(picks)))


@Intrinsic
def sum_down_columns(
    code: Code,
    planes: ArrayArgument,
    first_row: Value,
    last_row: Value,
    row_length: Value,
    weights: ArrayArgument,
    y: Value,
    taps: Value,
    precision: Value,
    line: ArrayArgument,
    x: Value,
) -> None:
    """Filter the strip of columns from `x` into `line`, which is row `y` of the result.

    The rows are given by their offsets in `planes`. Each output has an even number of weights,
    which are 0 for taps beyond the last row.
    """
    builder = code.builder
    total = _new_total(code, precision, STRIP)
    with vectors.loop(code, builder.lshr(taps, integer(1))) as pair:
        tap = builder.add(pair, pair)
        rows = []
        for own_tap in (tap, builder.add(tap, integer(1))):
            at = builder.add(first_row, builder.mul(own_tap, row_length))
            at = builder.select(builder.icmp_signed("<", at, last_row), at, last_row)
            rows.append(vectors.load(code, planes, builder.add(at, x), STRIP))
        picks = [row * STRIP + column for column in range(STRIP) for row in range(2)]
        side_by_side = vectors.shuffle(code, rows[0], rows[1], picks)
        words = builder.zext(side_by_side, vectors.vector_type(16, 2 * STRIP))
        two_weights = vectors.load(code, weights, builder.add(builder.mul(y, taps), tap), 2)
        _add_products(code, total, words, vectors.shuffle(code, two_weights, None, [0, 1] * STRIP))
    vectors.store(code, line, x, _to_bytes(code, total, precision))


def _pick_words(code: Code, vector: Value, picks: list[int]) -> Value:
    """Return some bytes of a vector as 16-bit numbers, on a little-endian processor."""
    zero = vector.type.count
    spread = vectors.shuffle(code, vector, None, [i for pick in picks for i in (pick, zero)])
    return code.builder.bitcast(spread, vectors.vector_type(16, len(picks)))


def _new_total(code: Code, precision: Value, count: int) -> Value:
    """Return a variable for `count` sums. They start at a half, so that `_to_bytes` rounds."""
    builder = code.builder
    half = builder.shl(integer(1), builder.sub(precision, integer(1)))
    start = builder.trunc(half, integer(0, 32).type)
    return vectors.variable(code, vectors.repeat(code, start, count))


def _add_products(code: Code, total: Value, words: Value, weights: Value) -> None:
    """Multiply two vectors of 16-bit numbers, and add each pair of products to one sum."""
    builder, count = code.builder, words.type.count
    wide = vectors.vector_type(32, count)
    products = builder.mul(builder.sext(words, wide), builder.sext(weights, wide))
    even, odd = (vectors.shuffle(code, products, None, range(i, count, 2)) for i in (0, 1))
    builder.store(builder.add(builder.load(total), builder.add(even, odd)), total)


def _to_bytes(code: Code, total: Value, precision: Value) -> Value:
    """Return the whole parts of the sums, limited to 0 to 255."""
    builder = code.builder
    sums = builder.load(total)
    count = sums.type.count
    shift = vectors.repeat(code, builder.trunc(precision, sums.type.element), count)
    values = builder.ashr(sums, shift)
    for beyond, limit in (("<", 0), (">", 255)):
        limits = vectors.repeat(code, integer(limit, 32), count)
        values = builder.select(builder.icmp_signed(beyond, values, limits), limits, values)
    return builder.trunc(values, vectors.vector_type(8, count))
