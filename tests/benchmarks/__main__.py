"""`make bench`: runs the benchmarks that are named, or all of them, and fails if a target is missed."""

import argparse
import importlib
import sys

NAMES = ("turns", "sdk_command", "proxy", "fan_out", "pages", "load", "refusals", "trace", "documents")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    names, missed = parser.parse_args().names or NAMES, 0
    if unknown := set(names) - set(NAMES):
        parser.error(f"There is no benchmark {unknown.pop()}. Choose from {', '.join(NAMES)}.")
    for name in names:
        for figure in importlib.import_module(f"tests.benchmarks.{name}").measure():
            print(figure, flush=True)
            missed += not figure.is_met
    sys.exit(f"Targets missed: {missed}" if missed else 0)


main()
