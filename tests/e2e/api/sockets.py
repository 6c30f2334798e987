"""Bare sockets, and a slow or broken network between real clients and a server."""

import asyncio
import contextlib
import http.client
import json
import math
import socket
import threading
from urllib.parse import urlsplit

PIECE = 1 << 16
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY = 0, 1, 3, 4, 6, 7
ACK = 1


def host_and_port(address: str) -> tuple[str, int]:
    parts = urlsplit(address if "//" in address else f"//{address}")
    return parts.hostname, parts.port


def reply_on(connection):
    """The status and JSON body of the next HTTP reply on a socket."""
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, json.load(reply)


class Http2:
    """A client that sends frames by hand."""

    def __init__(self, address: str, settings: bytes = b""):
        self._socket = socket.create_connection(host_and_port(address), timeout=60)
        self._incoming = self._socket.makefile("rb")
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.send(SETTINGS, 0, 0, settings)

    def __enter__(self) -> "Http2":
        return self

    def __exit__(self, *_: object) -> None:
        self._incoming.close()
        self._socket.close()

    def send(self, kind: int, flags: int, stream: int, payload: bytes = b"") -> None:
        header = len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4)
        self._socket.sendall(header + payload)

    def receive(self, wanted: int) -> bytes:
        """The payload of the next frame of that kind. The server's own pings are answered."""
        while True:
            header = self._incoming.read(9)
            assert header and header[3] != GOAWAY, "the server hung up"
            kind, payload = header[3], self._incoming.read(int.from_bytes(header[:3]))
            if kind in (SETTINGS, PING) and header[4] != ACK:
                self.send(kind, ACK, 0, payload if kind == PING else b"")
            elif kind == wanted:
                return payload


class Relay:
    """Forwards each connection, at `rate` bytes a second towards the server. It stops after
    `sent_limit` bytes towards the server, or `received_limit` from it, until that is raised."""

    def __init__(self, target: str, rate=math.inf, sent_limit=math.inf, received_limit=math.inf):
        self.sent_limit, self.received_limit = sent_limit, received_limit
        self._target, self._rate = host_and_port(target), rate
        self._listening = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()))

    def __enter__(self) -> "Relay":
        self._thread.start()
        self._listening.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        listener = await asyncio.start_server(self._connect, "127.0.0.1", 0, backlog=1024)
        self.address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        self._listening.set()
        await self._stop.wait()
        listener.close()

    async def _connect(self, from_client, to_client):
        with contextlib.suppress(asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection(*self._target)
            await asyncio.gather(
                self._copy(from_client, to_server, lambda: self.sent_limit, self._rate),
                self._copy(from_server, to_client, lambda: self.received_limit, math.inf),
            )

    @staticmethod
    async def _copy(source, sink, limit, rate):
        copied = 0
        with contextlib.closing(sink), contextlib.suppress(ConnectionError):
            while piece := await source.read(PIECE):
                while copied + len(piece) > limit():
                    await asyncio.sleep(0.05)
                copied += len(piece)
                sink.write(piece)
                await sink.drain()
                await asyncio.sleep(len(piece) / rate)
