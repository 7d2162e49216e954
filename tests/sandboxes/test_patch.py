import pytest

from sandgate_sandbox.patch import PatchError, apply_hunks, parse

MARK = "\ufeff"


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
        ("a\r\nb", "-b\n+B", "a\r\nB"),
        ("a\r\nb", " b\n+c", "a\r\nb\r\nc"),
        ("a\r\nb", " a\n-b", "a"),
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


@pytest.mark.parametrize("copied", ["", MARK])
@pytest.mark.parametrize(
    ("original", "body", "expected"),
    [
        ("a\nb\n", "-{}a\n+A", "A\nb\n"),
        ("a\nb\n", "-{0}a\n+{0}A", "A\nb\n"),
        ("a\r\nb\r\n", "-{}a\n+A\n b", "A\r\nb\r\n"),
        ("a\nb\n", "+top\n {}a", "top\na\nb\n"),
        ("a\nb\n", "-{}a\n b", "b\n"),
        ("a\nb\n", "@@ {}a\n-b\n+B", "a\nB\n"),
        ("a\nb\na\n", "-{}a\n+A", "A\nb\na\n"),
        ("a", "-{}a\n+A", "A"),
        ("", "+{}a", "a\n"),
    ],
)
def test_a_byte_order_mark_stays_at_the_start_whether_or_not_the_patch_has_it(original, body, expected, copied):
    assert applied(MARK + original, body.format(copied)) == MARK + expected


def test_a_patch_that_changes_only_the_mark_does_so():
    assert applied(f"{MARK}a\n", f"-{MARK}a\n+a") == "a\n"
    assert applied("a\n", f"-a\n+{MARK}a") == f"{MARK}a\n"


def test_the_first_line_of_a_marked_file_is_patched_in_a_sandbox(cast):
    patch = r"*** Begin Patch\n*** Update File: A.cs\n-using A;\n+using B;\n*** End Patch\n"
    handle = cast.owner.finish(f"printf '{patch}' | apply_patch\ncat A.cs", files={"A.cs": f"{MARK}using A;\r\n}}"})
    assert handle.outputs[1] == f"{MARK}using B;\r\n}}"
