"""The inner loops of `resample`, as vector instructions.

Processors can multiply two pairs of 16-bit numbers and add the products in one instruction. So
both passes put two taps of the same output side by side, beside their two weights.
"""

from __future__ import annotations

from packer.base.system.compiled import vectors
from packer.base.system.compiled.vectors import ArrayArgument, Code, Intrinsic, Value, integer

BLOCK = 8  # the outputs that `sum_along_row` makes at once
GROUP = 4  # the taps that it loads at once, which as RGB fit into `_LANE`
STRIP = 32  # the outputs that `sum_down_columns` makes at once

_LANE = 16  # bytes; shuffles are quickest within these


@Intrinsic
def sum_along_row(
    code: Code,
    line: ArrayArgument,
    starts: ArrayArgument,
    weights: ArrayArgument,
    x: Value,
    groups: Value,
    precision: Value,
    planes: ArrayArgument,
    place: Value,
    plane_length: Value,
) -> None:
    """Filter a line of RGB pixels into the block of outputs from `x`, at `place` in three planes.

    `starts` has each output's first tap. `weights` is indexed by block, pair of taps, output,
    channel (four, of which the last is unused) and tap.
    """
    builder = code.builder
    first_taps = vectors.load(code, starts, x, BLOCK)
    offsets = [
        builder.mul(builder.extract_element(first_taps, integer(i)), integer(3))
        for i in range(BLOCK)
    ]
    total = _new_total(code, precision, 4 * BLOCK)
    pair_length = 8 * BLOCK
    with vectors.loop(code, groups) as group:
        passed = builder.mul(group, integer(3 * GROUP))
        lanes = [vectors.load(code, line, builder.add(at, passed), _LANE) for at in offsets]
        taps = vectors.join(code, lanes)
        block_and_group = builder.add(builder.mul(x, groups), builder.mul(group, integer(BLOCK)))
        table = builder.mul(block_and_group, integer(4 * GROUP))
        for pair in range(GROUP // 2):
            picks = [
                _LANE * output + 3 * (2 * pair + tap) + channel
                for output in range(BLOCK)
                for channel in range(4)
                for tap in range(2)
            ]
            at = builder.add(table, integer(pair * pair_length))
            own_weights = vectors.load(code, weights, at, pair_length)
            _add_products(code, total, _pick_words(code, taps, picks), own_weights)
    result = _to_bytes(code, total, precision)
    for channel in range(3):
        at = builder.add(place, builder.mul(plane_length, integer(channel)))
        vectors.store(code, planes, at, vectors.shuffle(code, result, None, range(channel, 32, 4)))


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
