"""`sandgate verify`. It loads no settings, so it needs no data folder."""

import argparse
import sys
from pathlib import Path

from apps.audit.offline import check
from apps.audit.signatures import Unverified


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("sandgate verify", description="Checks a receipt or an evidence bundle, offline.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--key", default="", help="the verifier key, from the audit log's Verify page")
    options = parser.parse_args(arguments)
    try:
        lines = check(options.file.read_bytes(), options.key)
        print("\n".join([*lines, "It verifies."]))
    except OSError as error:
        sys.exit(f"{options.file} can't be read: {error.strerror}.")
    except Unverified as error:
        sys.exit(f"{options.file} does not verify. {error}")
