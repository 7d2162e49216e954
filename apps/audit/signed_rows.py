"""How an export of the audit log is signed, and how it is checked with no server and no database.

Each row has a `chain`: a hash of the chain before it and of everything else in the row. The last row also has a
`signature`: a signed document with the last chain, the number of rows and the filters. So every line is an entry, as
programs expect, and a file of any size is written and checked one row at a time.
"""

import csv
import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from apps.audit.offline import name_signer
from apps.audit.signatures import Unverified, Verifier, canonical_json, parse_json

EXPORT_KIND = "sandgate audit export 1"
CHAIN = "chain"
SIGNATURE = "signature"
CSV_START = "id,time,actor,action,"
MAX_CELL_CHARACTERS = 2**30  # the csv module's own limit is less than an entry's details can have

Record = dict[str, Any]


@dataclass(frozen=True)
class CheckedFile:
    findings: list[str]
    checkpoint: str = ""  # of the log that an export was taken from


def next_chain(previous: str, record: Record) -> str:
    """Return a row's chain. `record` is the row without its chain and signature, and the first `previous` is ""."""
    return f"sha256:{hashlib.sha256(canonical_json([previous, record])).hexdigest()}"


def proof_holder(record: Record) -> Record:
    """Return the part of a row that takes the chain and signature. OCSF allows our own fields only in `unmapped`."""
    return record["unmapped"] if "class_uid" in record else record


def is_export(first_line: str) -> bool:
    if first_line.replace('"', "").startswith(CSV_START):
        return True
    try:
        record = json.loads(first_line)
    except (ValueError, RecursionError):
        return False
    return isinstance(record, dict) and ("commitment" in record or "class_uid" in record)


def check_export(lines: Iterable[str], key: str = "") -> CheckedFile:
    """Check an export, or raise Unverified. Without `key`, the file's own word on its signer is taken."""
    chain = ""
    count = 0
    signature = None
    for record in _records(iter(lines)):
        count += 1
        if signature is not None:
            raise Unverified(f"Row {count:,} comes after the signed last row, so rows were added or moved.")
        claimed_chain, signature = _take_proof(record, count)
        chain = next_chain(chain, record)
        if chain != claimed_chain:
            raise Unverified(f"Row {count:,} was changed, added or moved, or a row before it was removed.")
    if count == 0:
        raise Unverified("It has no entries, so nothing in it is signed.")
    if signature is None:
        raise Unverified(f"It ends after row {count:,}, without the signed last row. It was cut short.")
    return _check_signature(signature, chain, count, key)


def _records(lines: Iterator[str]) -> Iterator[Record]:
    first_line = next(lines, "")
    lines = itertools.chain([first_line], lines)
    return _json_records(lines) if first_line.lstrip().startswith("{") else _csv_records(lines)


def _json_records(lines: Iterator[str]) -> Iterator[Record]:
    for number, line in enumerate(filter(str.strip, lines), start=1):
        yield _parse_object(line, number)


def _csv_records(lines: Iterator[str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    rows = filter(None, csv.reader(lines, strict=True))
    number = 0
    try:
        columns = next(rows, [])
        if len(set(columns)) != len(columns):
            raise Unverified("Its heading was changed.")
        for number, cells in enumerate(rows, start=1):
            if len(cells) != len(columns):
                raise Unverified(f"Row {number:,} has {len(cells)} cells, and the heading has {len(columns)}.")
            record: Record = dict(zip(columns, cells, strict=True))
            if SIGNATURE in record:
                record[SIGNATURE] = _parse_object(record[SIGNATURE], number) if record[SIGNATURE] else None
            yield record
    except csv.Error:
        raise Unverified(f"Row {number + 1:,} is not valid CSV, so it was changed or cut short.") from None


def _parse_object(text: str, number: int) -> Record:
    try:
        record = parse_json(text)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise Unverified(f"Row {number:,} has damaged JSON, so it was changed or cut short.")
    return record


def _take_proof(record: Record, number: int) -> tuple[Any, Any]:
    try:
        holder = proof_holder(record)
        return holder.pop(CHAIN), holder.pop(SIGNATURE)
    except (KeyError, TypeError, AttributeError):
        if number == 1:
            raise Unverified(
                "Its first row has no signature's fields. If it is an old export, export it again."
            ) from None
        raise Unverified(f"Row {number:,} was changed or added.") from None


def _check_signature(signed: Any, chain: str, count: int, key: str) -> CheckedFile:
    if not isinstance(signed, dict) or signed.get("kind") != EXPORT_KIND:
        raise Unverified("Its last row has no signature of an export of this version.")
    verifier = Verifier.parse(key or str(signed.get("key")))
    verifier.check_document(signed)
    if signed.get("chain") != chain or signed.get("rows") != count:
        raise Unverified("Its rows are not the ones that were signed.")
    try:
        return CheckedFile([name_signer(verifier, key), *_findings(signed)], signed["checkpoint"])
    except (KeyError, TypeError, AttributeError, ValueError):
        raise Unverified("Its last row has no signature of an export of this version.") from None


def _findings(signed: Record) -> list[str]:
    if signed["unproved"]:
        raise Unverified(
            f"The file is as it was exported, but the signed log did not vouch for {signed['unproved']:,} of its "
            f"entries then. The first is {signed['first_unproved']}. Verify the log on the server."
        )
    filters = ", ".join(f"{name} = {value}" for name, value in signed["filters"].items()) or "none"
    rows = "Its one row is" if signed["rows"] == 1 else f"All {signed['rows']:,} rows are"
    return [
        f"{rows} as exported, and each entry was in the signed log.",
        f"Exported by {signed['exported_by']} at {signed['exported_at']}.",
        f"Projects: {', '.join(signed['projects'])}. Filters: {filters}.",
    ]
