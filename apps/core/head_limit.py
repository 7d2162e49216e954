"""A limit on a request's address and headers, which uvicorn's fast parser would keep in memory at any size."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 1024


class HeadLimitProtocol(HttpToolsProtocol):
    _buffered_bytes = 0  # bytes since the parser last passed something on

    def data_received(self, data: bytes) -> None:
        self._buffered_bytes += len(data)
        super().data_received(data)
        if self._buffered_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The address and headers are over the limit of {MAX_HEAD_BYTES >> 10} KiB.")

    def on_headers_complete(self) -> None:
        header_bytes = sum(len(name) + len(value) for name, value in self.headers)
        if len(self.url) + header_bytes > MAX_HEAD_BYTES:
            raise ValueError("the head is too large")  # which uvicorn answers with a 400
        self._buffered_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._buffered_bytes = 0
        super().on_body(body)
