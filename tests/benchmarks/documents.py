"""A trace over 1,000 mixed documents, beside reading them directly with the same libraries."""

import contextlib
import email
import email.policy
import io
import random
import sqlite3
import subprocess
import time
import zipfile

import pyarrow.parquet
import pypdfium2
from lxml import etree, html
from python_calamine import CalamineWorkbook
from striprtf.striprtf import rtf_to_text

from tests.benchmarks.figures import Amount, Comparison
from tests.benchmarks.memory import Growth
from tests.support import data_files, documents
from tests.support.clients import Caller
from tests.support.installation import Installation, eventually

VALUES = ["Zoë Müller", "zoe.mueller@example.org", "+49 170 5550123"]
LINES = 200  # in a document, which makes four pages
LINES_IN_A_PICTURE = 10
ROUNDS = 3
MOST_GROWTH_MB = 150


def read_pdf(content):
    with contextlib.closing(pypdfium2.PdfDocument(content)) as pdf:
        return "".join(page.get_textpage().get_text_range() for page in pdf)


def read_workbook(content):
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    return str([workbook.get_sheet_by_name(name).to_python() for name in workbook.sheet_names])


def read_package(content):
    with zipfile.ZipFile(io.BytesIO(content)) as package:
        parts = [etree.fromstring(package.read(name)) for name in package.namelist() if name.endswith(".xml")]
    return "".join(text for part in parts for text in part.itertext())


def read_mail(content):
    message = email.message_from_bytes(content, policy=email.policy.default)
    return str(message.items()) + message.get_content()


def read_database(content):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(content)
        return str(database.execute("SELECT * FROM people").fetchall())


def read_picture(content):
    command = ["tesseract", "stdin", "stdout", "-l", "Latin"]
    return subprocess.run(command, input=content, capture_output=True, env={"OMP_THREAD_LIMIT": "1"}).stdout.decode()


def pdf_in_pages(text):
    lines = text.splitlines()
    return documents.pdf_of(*("\n".join(lines[start : start + 50]) for start in range(0, len(lines), 50)))


def picture(text):
    return documents.saved(documents.picture_of("\n".join(text.splitlines()[:LINES_IN_A_PICTURE])), "PNG")


# For each suffix: how many there are, their maker, and what reads one directly
MIX = {
    "pdf": (250, pdf_in_pages, read_pdf),
    "docx": (150, documents.a_docx, read_package),
    "xlsx": (120, documents.an_xlsx, read_workbook),
    "pptx": (40, documents.a_pptx, read_package),
    "odt": (40, documents.an_odt, read_package),
    "eml": (200, lambda text: data_files.mail_of(text, cte="quoted-printable"), read_mail),
    "html": (80, documents.an_html, lambda content: html.fromstring(content).text_content()),
    "rtf": (40, documents.an_rtf, lambda content: rtf_to_text(content.decode())),
    "sqlite": (30, lambda text: data_files.database_of(text.splitlines()), read_database),
    "parquet": (
        30,
        lambda text: data_files.parquet_of(note=text.splitlines()),
        lambda content: str(pyarrow.parquet.ParquetFile(io.BytesIO(content)).read().to_pylist()),
    ),
    "png": (20, picture, read_picture),
}


def make_files():
    """Each has a text of its own, and the first of each kind has the person's address."""
    chance = random.Random(1)
    words = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randint(2, 10))) for _ in range(5000)]
    files = {}
    for suffix, (count, make, _) in MIX.items():
        for number in range(count):
            lines = [" ".join(chance.choices(words, k=10)) for _ in range(LINES)]
            if number == 0:
                lines[1] = f"Please write to {VALUES[1]} today"
            files[f"{number}.{suffix}"] = make("\n".join(lines))
    return files


def read_directly(files):
    began = time.monotonic()
    texts = [MIX[name.partition(".")[2]][2](content) for name, content in files.items()]
    took = time.monotonic() - began
    assert sum("Please write to" in text for text in texts) == kinds_in(files)
    return took * 1000


def trace(admin, files):
    began = time.monotonic()
    path = f"/traces/{admin.post('/traces', values=VALUES).json()['id']}"
    finished = eventually(lambda: (reply := admin.get(path))["status"] == "complete" and reply, seconds=1800)
    took = time.monotonic() - began
    assert len({hit["context"]["path"] for hit in finished["hits"]}) == kinds_in(files)
    assert finished["not_searched"] == []
    return took * 1000


def kinds_in(files):
    return len({name.partition(".")[2] for name in files})


def compare(work, files, target):
    with Installation() as sandgate:
        admin = Caller.from_command_line(sandgate, "admin", "admin")
        run = admin.finish("true")
        for name, content in files.items():
            (sandgate.workspace(run.id) / name).write_bytes(content)
        for turn in range(3):  # each leaves a snapshot with all the files
            run.send(f"echo {turn} > turn").wait(seconds=600)
        growth = Growth(sandgate)
        ours = []
        theirs = []
        for _ in range(ROUNDS):
            ours.append(trace(admin, files))
            theirs.append(read_directly(files))
        yield Comparison(work, "The same libraries, directly", ours, theirs, target)
        yield Amount("The most that a server process grew meanwhile", growth.most(), "MB", MOST_GROWTH_MB)


def measure():
    files = make_files()
    yield from compare(f"A trace over {len(files):,} mixed documents", files, target=2)
    without_pictures = {name: content for name, content in files.items() if not name.endswith(".png")}
    yield from compare("The same without the pictures", without_pictures, target=2)
