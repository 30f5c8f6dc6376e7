import pytest

from layouts.text import printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2Jconv", r"\x1b[2Jconv"),
        ("a\r\nb\t\x07\x7f\x9b", r"a\r\nb\t\x07\x7f\x9b"),
        ("left\u202eright\u2066\u2028", r"left\u202eright\u2066\u2028"),
        ("\udcff", r"\udcff"),
        ("/stem/Conv 卷积 é C:\\models", "/stem/Conv 卷积 é C:\\models"),
    ],
)
def test_only_what_a_terminal_obeys_is_escaped(text, shown):
    assert printable(text) == shown
    assert printable(shown) == shown
