"""Forwarding a supervisor's sockets through a mux, to a worker that can't be passed their file descriptors."""

from __future__ import annotations

import socket
import threading
import time

from sandgate_sandbox.mux import Mux, Receive, Send, refuse_stream

# What a forwarded socket is for
CHANNEL = "channel"  # the supervisor's own frames
PROXY = "proxy"  # a command's connection to the proxy
HANDED = "handed"  # a socket that the worker asked for: to a port, or to a program's standard input and output


class SocketForwarder:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._mux = Mux(receive, send, refuse_stream, is_worker=False)
        self._mux.start()

    def forward_channel(self, channel: socket.socket) -> None:
        """Forward the channel of a supervisor that runs in another process."""
        self._mux.forward({"for": CHANNEL}, channel)

    def open_channel(self) -> socket.socket:
        """Return a channel for a supervisor that runs in this process."""
        return self._mux.open({"for": CHANNEL})

    def hand_out(self, connection: socket.socket) -> None:
        self._mux.forward({"for": HANDED}, connection)

    def serve_proxy(self, listener: socket.socket) -> None:
        threading.Thread(target=self._forward_connections, args=[listener], daemon=True).start()

    def close(self) -> None:
        self._mux.close()

    def _forward_connections(self, listener: socket.socket) -> None:
        with listener:
            listener.settimeout(1)
            while not self._mux.is_closed:
                try:
                    connection, _ = listener.accept()
                    self._mux.forward({"for": PROXY}, connection)
                except OSError:  # nobody connected, or no file descriptor is free
                    time.sleep(0.01)
