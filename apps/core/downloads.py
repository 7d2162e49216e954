"""Responses that carry bytes which someone else wrote."""

from collections.abc import AsyncIterator, Iterator

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from apps.core.database import in_database_thread


def attachment_headers(name: str) -> dict[str, str]:
    """Return headers that make a browser save the bytes, and never render them as one of our pages."""
    printable = "".join(char if char.isprintable() else "_" for char in name.rpartition("/")[2])
    return {
        "Content-Type": "application/octet-stream",
        "Content-Disposition": content_disposition_header(True, printable) or "attachment",
        "Cache-Control": "no-store",
    }


def download(name: str, chunks: Iterator[bytes], size: int | None = None) -> StreamingHttpResponse:
    """Stream the chunks as a file. The first is fetched now, so that an error can still become the response."""

    async def stream(chunk: bytes | None) -> AsyncIterator[bytes]:
        while chunk is not None:
            yield chunk
            chunk = await in_database_thread(next, chunks, None)

    first_chunk = next(chunks, None)
    headers = attachment_headers(name)
    if size is not None:
        headers["Content-Length"] = str(size)
    return StreamingHttpResponse(stream(first_chunk), headers=headers)
