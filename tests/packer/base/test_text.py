"""Paths as text, and the phrases that messages share."""

import pytest

from packer.base.text import count, decode_path, encode_path, first_few, first_few_lines, printable


@pytest.mark.parametrize("path", [b"a/b.jpg", "é/猫.jpg".encode(), b"caf\xe9/\xff.jpg"])
def test_any_path_survives_as_text(path):
    assert encode_path(decode_path(path)) == path


def test_a_printed_name_cannot_control_the_terminal():
    assert printable("red\x1b[31m\n") == "red\\x1b[31m\\n"
    assert printable(b"caf\xe9") == "caf\\xe9"
    assert printable("猫") == "猫"


def test_counts_agree_with_their_nouns():
    assert [count(1, "class"), count(1200, "class"), count(0, "file")] == [
        "1 class",
        "1,200 classes",
        "0 files",
    ]


def test_a_long_list_is_cut_and_says_so():
    assert first_few("abc") == "a, b, c"
    assert first_few("abcd") == "a, b, c, ..."
    assert first_few_lines("ab", 2) == "  a\n  b"
    assert first_few_lines("abcd", 1, hint="see --json") == "  a\n  and 3 more; see --json"
