"""`RecordDecoder` gives what the standard library's JSON gives, and notices the same damage."""

import json
import random

import msgspec
import pytest
from msgspec.structs import replace

from packer.base.errors import DamagedPack, PackerError
from packer.pack import snapshot
from packer.pack.snapshot import Changes, Content, Field, RecordDecoder, Shard, Snapshot, Split
from packer.pack.snapshot.digests import digest_of

SHARDS = tuple(Shard(f"{n:032x}.tar", f"{n + 9:032x}", 1, 2, 3, ("jpg",)) for n in range(3))
USUAL_OPTIONS = ["plain", 'a "b" \\ \n\0', "é猫\U0001f408\u2028", 0.1, 2**64 - 1, [None, True]]
RARE_OPTIONS = ["caf\udce9", "\x7f", 1e-7, 1e22, float("inf"), 10**30]


def record(option="", shards=SHARDS):
    content = Content("wds", (Field("image", "image"),), ("a",), (Split("", True, 1, 1, shards),))
    return Snapshot(1, 1.5, "build", "", "", 0, "", {"é": 1, "z": option}, (), Changes(), content)


def decode_simply(data):
    try:
        plain = json.loads(data)
        if plain.pop("checksum") == digest_of(plain):
            return msgspec.convert(plain, snapshot.Record)
    except (ValueError, LookupError):
        return None


@pytest.mark.parametrize("option", USUAL_OPTIONS + RARE_OPTIONS, ids=ascii)
def test_any_value_comes_back(option):
    assert RecordDecoder().decode(snapshot.encode(record(option)), "") == record(option)


def test_usual_values_are_parsed_only_once(monkeypatch):
    data = snapshot.encode(record(USUAL_OPTIONS))
    monkeypatch.delattr(snapshot.encoding, "digest_of")
    assert RecordDecoder().decode(data, "") == record(USUAL_OPTIONS)


@pytest.mark.parametrize("option", ["猫", "caf\udce9"], ids=ascii)
def test_a_flipped_bit_is_noticed_though_the_shards_are_known(option):
    sound, decoder, rng = snapshot.encode(record(option)), RecordDecoder(), random.Random(0)
    decoder.decode(sound, "")
    for position in range(len(sound)):
        data = bytearray(sound)
        data[position] ^= 1 << rng.randrange(8)
        try:
            found = decoder.decode(bytes(data), "")
        except PackerError:
            found = None
        assert found == decode_simply(data), position


def test_snapshots_share_only_equal_shards():
    decoder = RecordDecoder()

    def decoded(*shards):
        return decoder.decode(snapshot.encode(record(shards=shards)), "").content.shards

    before = decoded(*SHARDS)
    changed = replace(SHARDS[1], file=f"{1:032x}-7.tar")
    after = decoded(SHARDS[0], changed)
    assert after == [SHARDS[0], changed] and after[0] is before[0]
    with pytest.raises(DamagedPack):
        decoded(replace(SHARDS[0], file="../outside.tar"))
