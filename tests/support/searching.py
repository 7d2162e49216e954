"""Searching a file as a trace does, through a real readers' sandbox, but without a server."""

import atexit

from apps.compliance.search.reader_sandbox import ReaderSandbox
from apps.compliance.search.results import Found, Gap
from apps.compliance.search.searcher import Searcher
from apps.core.masking import Secrets

SANDBOX = ReaderSandbox()
atexit.register(SANDBOX.close)


def search(content, *values, name="f", secrets=()):
    """Return the hits and the gaps in a file, which is bytes or a list of chunks."""
    chunks = [content] if isinstance(content, bytes) else content
    results = list(Searcher(list(values), Secrets(secrets), SANDBOX).file(name, chunks))
    return [each for each in results if isinstance(each, Found)], [each for each in results if isinstance(each, Gap)]


def places(content, *values, name="f"):
    """Return where the hits are, in a file that must be read in full."""
    hits, gaps = search(content, *values, name=name)
    assert gaps == []
    return [hit.where for hit in hits]
