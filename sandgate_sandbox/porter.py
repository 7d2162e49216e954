"""Carries a supervisor's sockets over one stream of bytes, to a host that can't be handed them."""

from __future__ import annotations

import socket
import threading
import time

from sandgate_sandbox.mux import Mux, Receive, Send

CHANNEL, PROXY, HANDED = "channel", "proxy", "handed"


class Porter:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._mux = Mux(receive, send, lambda _, unasked: unasked.close(), is_host=False)
        self._mux.start()

    def carry_channel(self, channel: socket.socket) -> None:
        self._mux.join({"for": CHANNEL}, channel)

    def open_channel(self) -> socket.socket:
        return self._mux.open({"for": CHANNEL})

    def hand_out(self, ours: socket.socket) -> None:
        self._mux.join({"for": HANDED}, ours)

    def serve_proxy(self, listener: socket.socket) -> None:
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def close(self) -> None:
        self._mux.close()

    def _accept(self, listener: socket.socket) -> None:
        with listener:
            listener.settimeout(1)
            while not self._mux.is_closed:
                try:
                    self._mux.join({"for": PROXY}, listener.accept()[0])
                except OSError:  # nobody came, or no file handle is free
                    time.sleep(0.01)
