import pytest

from sandgate_sandbox.patch import PatchError, apply_hunks, parse


def applied(original, body):
    [change] = parse(f"*** Begin Patch\n*** Update File: f\n{body}\n*** End Patch\n")
    return apply_hunks(original, change.hunks, "f")


@pytest.mark.parametrize(
    ("original", "body", "expected"),
    [
        ("a\nb\nc\n", "@@\n a\n-b\n+B\n c", "a\nB\nc\n"),
        ("a\nb\n", "-b\n+B", "a\nB\n"),
        ("def f:\n  x\ndef g:\n  x\n", "@@ def g:\n-  x\n+  y", "def f:\n  x\ndef g:\n  y\n"),
        ("def g:\n  x\n", "@@ def g:\n def g:\n-  x\n+  y", "def g:\n  y\n"),
        ("x\nm\nx\n", "@@\n-x\n+1\n@@\n-x\n+2", "1\nm\n2\n"),
        ("x\nm\nx\n", "@@\n-x\n+last\n*** End of File", "x\nm\nlast\n"),
        ("a\n", "@@\n+b", "a\nb\n"),
        ("", "@@\n+b", "b\n"),
        ("a  \nb\n", " a\n-b\n+B", "a  \nB\n"),
        ("a\r\nb\r\n", " a\n-b\n+B", "a\r\nB\r\n"),
        ("a\nb", "-a\n+A", "A\nb"),
        ("a\n\nb\n", " a\n\n-b\n+B\n", "a\n\nB\n"),
    ],
)
def test_hunks_apply_and_leave_other_bytes_alone(original, body, expected):
    assert applied(original, body) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "first line"),
        ("*** Begin Patch\n*** Add File: a\n+x", "last line"),
        ("*** Begin Patch\n*** End Patch", "changes no file"),
        ("*** Begin Patch\n*** Add File: a\nno plus\n*** End Patch", "line 3"),
        ("*** Begin Patch\n*** Update File: a\n*** End Patch", "no changed lines"),
    ],
)
def test_a_malformed_patch_names_the_cause(text, cause):
    with pytest.raises(PatchError, match=cause):
        parse(text)


def test_missing_context_is_quoted():
    with pytest.raises(PatchError, match="not in f:\nnope"):
        applied("a\n", "-nope\n+x")
