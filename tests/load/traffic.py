"""Mixed, bad, cancelled and stalled requests on every protocol, and what became of each."""

import itertools
import json
import random
import ssl
import time
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlencode

import grpc

from boxserve.v1 import detection_pb2 as api
from tests.e2e.api.messages import MIB, grey
from tests.e2e.api.sockets import Relay
from tests.support import wire
from tests.support.pictures import picture
from tests.support.server import Server

FRAMES_PER_STREAM = 4
CODE_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}


class Traffic:
    """Sends requests over TLS, and keeps the code that the client saw for each id."""

    def __init__(self, server: Server, authorities: Path, largest_side: int) -> None:
        self.server = server
        self.seen: dict[str, str] = {}
        self.expected: dict[str, tuple[str, ...]] = {}
        self.cancelled: set[str] = set()
        self._credentials = grpc.ssl_channel_credentials(authorities.read_bytes())
        self._tls = ssl.create_default_context(cafile=authorities)
        self.stub = wire.stub(server.grpc, self._credentials)
        self._ids = itertools.count()
        sides = random.Random(0)
        self._images = [
            wire.encode(picture(n, *(sides.randint(24, largest_side) for _ in "xy")), kind)
            for n, kind in enumerate(["JPEG", "JPEG", "JPEG", "BMP"] * 6 + ["PNG", "WEBP"])
        ]
        cut_short = self._images[0][: len(self._images[0]) // 2]
        self._bad = [
            ({"encoded_image": b"not an image"}, "INVALID_ARGUMENT"),
            ({"encoded_image": cut_short}, "INVALID_ARGUMENT"),
            ({"encoded_image": wire.png_claiming(60_000, 60_000)}, "RESOURCE_EXHAUSTED"),
            ({"model": "absent"}, "NOT_FOUND"),
        ]

    def request(self, chance: random.Random, bad: bool = False) -> api.DetectRequest:
        fields, code = chance.choice(self._bad) if bad else ({}, "OK")
        name = str(next(self._ids))
        self.expected[name] = (code,)
        return api.DetectRequest(
            request_id=name, **{"encoded_image": chance.choice(self._images), **fields}
        )

    def run(self, total: int, seed: int) -> None:
        chance = random.Random(seed)
        while len(self.expected) < total:
            # Of every twenty requests: four in a stream, four over HTTP, one cancelled, one bad.
            batch = [self.request(chance, bad=number == 0) for number in range(19)]
            chance.shuffle(batch)
            self._stream(batch[:FRAMES_PER_STREAM])
            self._post(batch[FRAMES_PER_STREAM:8])
            for request in batch[8:]:
                self._call(request)
            self._cancel(self.request(chance), after=chance.uniform(0, 0.01))

    def visit(self, model: str) -> None:
        request = self.request(random.Random(model))
        request.model = model
        self._call(request)

    def stall_uploads(self) -> list[str]:
        """Stops halfway through a large upload on each port. Returns how the server ended them."""
        connection = wire.connect(self.server.http, self._tls)
        connection.request("POST", "/v1/detect", bytes(MIB), {"Content-Length": str(2 * MIB)})
        with Relay(self.server.grpc, sent_limit=MIB) as relay:
            call = wire.stub(relay.address, self._credentials).Detect.future(grey(2 * MIB))
            endings = [call.code().name, str(connection.getresponse().status)]
        connection.close()
        return endings

    def collect(self, request: api.DetectRequest, call: grpc.Future) -> None:
        if call.code() == grpc.StatusCode.OK:
            assert call.result().request_id == request.request_id
        self.seen[request.request_id] = call.code().name

    def _call(self, request: api.DetectRequest) -> None:
        try:
            assert self.stub.Detect(request).request_id == request.request_id
            self.seen[request.request_id] = "OK"
        except grpc.RpcError as error:
            self.seen[request.request_id] = error.code().name

    def _stream(self, requests: list[api.DetectRequest]) -> None:
        replies = self.stub.DetectStream(wire.frames(requests))
        for request, reply in zip(requests, replies, strict=True):
            assert request.request_id == (reply.response.request_id or reply.status.request_id)
            self.seen[request.request_id] = CODE_NAMES[reply.status.code]

    def _post(self, requests: list[api.DetectRequest]) -> None:
        connection = wire.connect(self.server.http, self._tls)
        for request in requests:
            query = urlencode({"model": request.model, "request_id": request.request_id})
            connection.request("POST", f"/v1/detect?{query}", request.encoded_image)
            reply = json.load(connection.getresponse())
            self.seen[reply["requestId"]] = CODE_NAMES[reply.get("code", 0)]
        connection.close()

    def _cancel(self, request: api.DetectRequest, after: float) -> None:
        self.expected[request.request_id] += ("CANCELLED",)
        call = self.stub.Detect.future(request)
        time.sleep(after)
        if call.cancel():
            self.cancelled.add(request.request_id)
        self.collect(request, call)


def audit(traffic: Traffic, log: Iterable[str]) -> list[str]:
    """Compares what the clients saw with the server's own line for each request."""
    recorded: dict[str, list[str]] = {name: [] for name in traffic.expected}
    for event in map(json.loads, log):
        if event.get("request_id") in recorded:
            recorded[event["request_id"]].append(event["code"])
    problems = []
    for name, expected in traffic.expected.items():
        seen = traffic.seen.get(name)
        allowed = [[seen]]
        if seen in ("CANCELLED", "UNAVAILABLE"):  # It may have ended before it was read.
            allowed.append([])
        if name in traffic.cancelled:  # The cancellation may have come too late.
            allowed.append(["OK"])
        if seen not in expected or recorded[name] not in allowed:
            problems.append(f"request {name}: wanted {expected}, got {seen}, log {recorded[name]}")
    return problems
