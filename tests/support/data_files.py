"""Makers of archives, mail, databases and git's files that hold a given text."""

import base64
import bz2
import contextlib
import email.policy
import gzip
import io
import json
import lzma
import sqlite3
import subprocess
import tarfile
import tempfile
import zlib
from email.message import EmailMessage
from pathlib import Path

from tests.support.documents import zipped


def tarred(name, content):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def mail_of(body="Hello", *, attachments=None, headers=None, **content_options):
    message = EmailMessage(email.policy.SMTP.clone(max_line_length=30))
    for name, value in {"From": "desk@example.com", "Subject": "A question", **(headers or {})}.items():
        message[name] = value
    message.set_content(body, **content_options)
    for name, content in (attachments or {}).items():
        message.add_attachment(content, maintype="application", subtype="octet-stream", filename=name)
    return message.as_bytes()


def mailbox_of(*messages):
    return b"".join(b"From desk@example.com Mon Jan  5 09:00:00 2026\n" + message + b"\n" for message in messages)


def database_of(rows, *statements):
    """Return a database whose table `people` has the rows, after the statements have run."""
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.execute("PRAGMA secure_delete = OFF")
        database.execute("PRAGMA page_size = 512")
        database.execute("CREATE TABLE people (id, note)")
        database.executemany("INSERT INTO people VALUES (?, ?)", enumerate(rows))
        for statement in statements:
            database.execute(statement)
        return database.serialize()


def parquet_of(**columns):
    import pyarrow.parquet  # slow to load

    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), data, compression="zstd")
    return data.getvalue()


class Repository:
    def __init__(self, path, *init_options):
        self.path = Path(path)
        self.git("init", "--quiet", "--initial-branch=main", *init_options)

    def git(self, *arguments, stdin=b""):
        command = ["git", "-c", "user.name=Tester", "-c", "user.email=tester@example.com", *arguments]
        return subprocess.run(command, cwd=self.path, input=stdin, capture_output=True, check=True).stdout

    def commit(self, files, message="A change"):
        """Commit the files, and return the start of the commit's id."""
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", message)
        return self.git("rev-parse", "HEAD").decode()[:12]

    def bundle(self, revisions="main"):
        return self.git("bundle", "create", "-", revisions)

    def pack(self):
        return self.git("pack-objects", "--revs", "--stdout", stdin=b"main\n")


def in_history(text, export):
    """Return the export of a repository in which only an old commit has the text."""
    with tempfile.TemporaryDirectory() as folder:
        repository = Repository(folder)
        repository.commit({"people.txt": text.encode()})
        repository.commit({"people.txt": b"Nobody"})
        return export(repository)


def in_json(content):
    return json.dumps({"attachment": base64.b64encode(content).decode()}).encode()


# Each kind of file, with a name for it and its maker
DATA_FILES = {
    "zip": ("notes.zip", lambda text: zipped({"notes.txt": text})),
    "tar": ("notes.tar", lambda text: tarred("notes.txt", text.encode())),
    "tar.gz": ("notes.tar.gz", lambda text: gzip.compress(tarred("notes.txt", text.encode()))),
    "bzip2": ("notes.bz2", lambda text: bz2.compress(text.encode())),
    "xz": ("notes.xz", lambda text: lzma.compress(text.encode())),
    "git object": ("e69de29b", lambda text: zlib.compress(b"blob %d\0%b" % (len(text.encode()), text.encode()))),
    "git pack": ("history.pack", lambda text: in_history(text, Repository.pack)),
    "git bundle": ("history.bundle", lambda text: in_history(text, Repository.bundle)),
    "eml": ("question.eml", lambda text: mail_of(text, cte="quoted-printable")),
    "mbox": ("inbox.mbox", lambda text: mailbox_of(mail_of(), mail_of(text, cte="base64"))),
    "sqlite": ("people.sqlite", lambda text: database_of(["x " * 240 + text])),
    "parquet": ("people.parquet", lambda text: parquet_of(note=[text])),
    "base64": ("reply.json", lambda text: in_json(gzip.compress(text.encode()))),
}
