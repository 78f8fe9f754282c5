"""Writes valid JPEGs of random coefficients, coded in ways that common encoders never choose."""

import struct

ALL_DC = list(range(12))
ALL_AC = [0x00, 0xF0, *(zeros << 4 | size for zeros in range(16) for size in range(1, 11))]


def lengths_for(count, style):
    """Return the code lengths of a table of so many symbols, ascending."""
    if style == "equal":
        return [count.bit_length()] * count
    if style == "long":
        return [16] * count
    if style == "full":  # only the code of all ones is left, for at most 16 symbols
        return [*range(1, count), 16] if count < 16 else list(range(1, 17))
    return [min(i + 1, 16 if i > 5 else 15) if i < 6 else min(9 + i // 3, 16) for i in range(count)]


def table(number, symbols, lengths):
    """Return a segment that defines a table, and each symbol's code as text."""
    codes, code, last = {}, 0, 0
    for symbol, length in zip(symbols, lengths):
        code <<= length - last
        codes[symbol] = format(code, f"0{length}b")
        code, last = code + 1, length
    return segment(0xC4, bytes([number, *map(lengths.count, range(1, 17)), *symbols])), codes


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def odd_jpeg(rng, size, sampling, style="skewed", restart=0, dc_sizes=ALL_DC[:6]):
    """`sampling` has each channel's blocks across and down. Each channel has tables of its own."""
    header = [b"\xff\xd8", segment(0xDB, bytes([0] + [2] * 64))]
    frame = b"".join(bytes([i + 1, x << 4 | y, 0]) for i, (x, y) in enumerate(sampling))
    header.append(segment(0xC1, struct.pack(">BHHB", 8, *size, len(sampling)) + frame))
    tables, scan = [], bytes([len(sampling)])
    for channel in range(len(sampling)):
        number, ac_symbols = 3 - channel, rng.sample(ALL_AC, len(ALL_AC))
        ac_style = "skewed" if style == "full" else style
        overruled, _ = table(number, [0], [1])
        dc_segment, dc = table(number, dc_sizes, lengths_for(len(dc_sizes), style))
        ac_segment, ac = table(16 + number, ac_symbols, lengths_for(len(ac_symbols), ac_style))
        header += [overruled, dc_segment, ac_segment]
        tables.append((dc, ac))
        scan += bytes([channel + 1, number * 17])
    header += [segment(0xDD, struct.pack(">H", restart)), segment(0xDA, scan + bytes([0, 63, 0]))]

    blocks = [(1, 1)] if len(sampling) == 1 else sampling
    across, down = (8 * max(side) for side in zip(*blocks))
    units = -(-size[0] // down) * -(-size[1] // across)
    coded = []
    for number, first in enumerate(range(0, units, restart or units)):
        bits, last = [], [0] * len(blocks)
        for _ in range(min(restart or units, units - first)):
            for channel, (x, y) in enumerate(blocks):
                for _ in range(x * y):
                    last[channel] += _block(rng, *tables[channel], last[channel], bits)
        text = "".join(bits)
        text += "1" * (-len(text) % 8)
        data = int(text, 2).to_bytes(len(text) // 8).replace(b"\xff", b"\xff\0")
        coded += [data, bytes([0xFF, 0xD0 + number % 8])]
    return b"".join([*header, *coded[:-1], b"\xff\xd9"])


def _block(rng, dc, ac, last, bits):
    """Append one block's bits, and return its DC difference."""
    size = rng.choice([size for size in dc if size < 9])
    difference = _value(rng, size, negative=last > 0 if abs(last) > 200 else rng.random() < 0.5)
    bits += [dc[size], _bits(difference, size)]
    position, end = 1, rng.choice((1, 20, 40, 64))  # a block that reaches 64 has no end code
    while position < end:
        zeros = min(rng.choice((0, 0, 0, 1, 3, 20)), 63 - position)
        size = rng.choice((1, 1, 2, 3, 5))
        value = _bits(_value(rng, size, rng.random() < 0.5), size)
        bits += [ac[0xF0] * (zeros // 16), ac[zeros % 16 << 4 | size], value]
        position += zeros + 1
    bits.append(ac[0] if position < 64 else "")
    return difference


def _value(rng, size, negative):
    return size and rng.randrange(1 << size - 1, 1 << size) * (-1 if negative else 1)


def _bits(value, size):
    return format(value if value >= 0 else value + (1 << size) - 1, f"0{size}b") if size else ""
