"""For any file, a trace either finds the value that is in it, or lists the file as not searched."""

import bz2
import functools
import gzip
import lzma
import random
import tempfile

import pytest

from tests.support.data_files import (
    DATA_FILES,
    Repository,
    database_of,
    in_json,
    mail_of,
    mailbox_of,
    parquet_of,
    tarred,
)
from tests.support.documents import DOCUMENTS, zipped
from tests.support.searching import search

VALUE = "zoe.mueller@example.org"
KINDS = {**DOCUMENTS, **DATA_FILES}


@functools.cache
def file_of(kind, text):
    return KINDS[kind][1](f"Please write to {text} about the parcel")


def in_bundle(name, content):
    with tempfile.TemporaryDirectory() as folder:
        repository = Repository(folder)
        repository.commit({name: content})
        return repository.bundle()


CONTAINERS = {
    "zip": lambda name, content: zipped({"first.txt": "Hello", name: content}),
    "tar": tarred,
    "gzip": lambda _, content: gzip.compress(content, mtime=0),
    "bzip2": lambda _, content: bz2.compress(content),
    "xz": lambda _, content: lzma.compress(content, preset=0),
    "mail": lambda name, content: mail_of(attachments={name: content}),
    "mailbox": lambda name, content: mailbox_of(mail_of(), mail_of(attachments={name: content})),
    "database": lambda _, content: database_of([content]),
    "parquet": lambda _, content: parquet_of(file=[content]),
    "bundle": in_bundle,
    "base64": lambda _, content: in_json(gzip.compress(content, mtime=0)),
}


def with_a_wrong_byte(content, chance):
    packed = bytearray(gzip.compress(content, mtime=0))
    packed[chance.randrange(len(packed))] ^= chance.randrange(1, 256)
    return bytes(packed)


def cut_short(content, chance):
    packed = zipped({"a": content})
    return packed[: chance.randrange(30, len(packed))]


def after_another_file(content, chance):
    return file_of(chance.choice(list(KINDS)), "nobody") + zipped({"a": content})


# After each of these, the file can't be taken for one that never had the value.
MISHAPS = {
    "a wrong byte": with_a_wrong_byte,
    "cut short": cut_short,
    "after another file": after_another_file,
    "after junk": lambda content, chance: chance.randbytes(chance.randrange(200, 9000)) + content,
    "before junk": lambda content, chance: content + chance.randbytes(chance.randrange(1, 2000)),
    "encrypted": lambda content, chance: bytes(byte ^ chance.randrange(256) for byte in content.ljust(200)),
    "twice": lambda content, _: content + content,
}


def random_file(chance):
    """Return a file with the value, in up to three containers, with at most one mishap. Also return the steps."""
    kind = chance.choice(list(KINDS))
    name = chance.choice([KINDS[kind][0], "no-suffix", "misnamed.txt", "misnamed.html", "misnamed.pdf"])
    content = file_of(kind, VALUE)
    steps = chance.choices(list(CONTAINERS), k=chance.randrange(4))
    if chance.random() < 0.6:
        steps.insert(chance.randint(0, len(steps)), chance.choice(list(MISHAPS)))
    for step in steps:
        if step in MISHAPS:
            content = MISHAPS[step](content, chance)
        else:
            content = CONTAINERS[step](name, content)
            name = "outer"
    return name, content, [kind, *steps]


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 3000), marks=pytest.mark.slow)], ids=str)
def test_any_file_is_read_or_listed(seeds):
    wrong = []
    for seed in seeds:
        name, content, steps = random_file(random.Random(seed))
        hits, gaps = search(content, VALUE, name=name)
        if not hits and not gaps:
            wrong.append((seed, "missed in silence", steps))
        # Listing everything would pass the check above.
        if not MISHAPS.keys() & steps and (gaps or not hits):
            wrong.append((seed, "whole, but not read", steps, gaps))
    assert wrong == []
