"""`sandgate verify`. It loads no settings, so it needs no data folder."""

import argparse
import sys
from pathlib import Path

from apps.audit.signatures import Unverified
from apps.audit.signed_files import check_file


def main(arguments: list[str]) -> None:
    description = "Checks an export of the audit log, a receipt or an evidence bundle, offline."
    parser = argparse.ArgumentParser("sandgate verify", description=description)
    parser.add_argument("file", type=Path)
    parser.add_argument("--key", default="", help="the verifier key, from the audit log's Verify page")
    options = parser.parse_args(arguments)
    try:
        with options.file.open("rb") as file:
            checked = check_file(file, options.key)
        print(_printable("\n".join([*checked.findings, "It verifies."])))
    except OSError as error:
        sys.exit(f"{options.file} can't be read: {error.strerror}.")
    except Unverified as error:
        sys.exit(_printable(f"{options.file} does not verify. {error}"))


def _printable(text: str) -> str:
    """The findings quote the file, which must not be able to send a terminal its control codes."""
    return "".join(char if char.isprintable() or char == "\n" else "?" for char in text)
