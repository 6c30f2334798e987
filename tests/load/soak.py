"""Soaks a server, amid reloads, evictions, stalled uploads and new certificates, then SIGTERM.

Checks that each accepted request is answered exactly once, and that memory stays level.
"""

import argparse
import itertools
import random
import shutil
import signal
import ssl
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.api.sockets import host_and_port
from tests.load.traffic import Traffic, audit
from tests.support.certificates import write_certificates
from tests.support.server import Server, wait_until
from tests.support.tiny import tiny_yolo

CLIENTS = 8
LAST_BURST = 40
MEMORY_TOLERANCE = 0.05
# The limit has room for the busy model and two of these.
RARE_MODELS = ("rare0", "rare1", "rare2")
STALLED_ENDINGS = ["DEADLINE_EXCEEDED", "408"]


@dataclass
class Report:
    codes: Counter
    events: Counter
    early_memory: float
    late_memory: float
    seconds: float
    problems: list[str]


class Site:
    """The server's files, and the changes that are made to them while it runs."""

    def __init__(self, folder: Path, model: Path) -> None:
        self._folder, self._model = folder, model
        self.models, self._secret = folder / "models", folder / "secret"
        self.models.mkdir()
        for name in ("busy", *RARE_MODELS):
            shutil.copyfile(model, self.models / f"{name}.torchscript")
        issued = [write_certificates(folder / name) for name in ("first", "second")]
        self.authorities = folder / "authorities.pem"
        self.authorities.write_text("".join((each / "ca.pem").read_text() for each in issued))
        self._certificates = itertools.cycle(issued)
        self._secret.symlink_to(next(self._certificates))

    def flags(self) -> list[object]:
        with Server(self._model) as server:
            model_bytes = server.client().models()[0].memory_bytes
        return [
            *("--default-model", "busy", "--poll-interval", 0, "--load", "on-demand"),
            *("--model-memory-limit", model_bytes * 7 // 2, "--client-timeout", "3s"),
            *("--tls-cert", self._secret / "server.pem", "--tls-key", self._secret / "server.key"),
            *("--log-format", "json", "--log-requests", "on"),
        ]

    def replace_model(self, server: Server) -> None:
        def loads() -> float:
            return server.metric("boxserve_model_loads_total", model="busy", result="ok")

        before = loads()
        shutil.copyfile(self._model, self._folder / "next").replace(
            self.models / "busy.torchscript"
        )
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: loads() > before, "the reload")

    def rotate_certificate(self, server: Server) -> None:
        (self._folder / "next").symlink_to(next(self._certificates))
        (self._folder / "next").replace(self._secret)
        wanted, address = (self._secret / "server.pem").read_text(), host_and_port(server.http)
        wait_until(lambda: ssl.get_server_certificate(address) == wanted, "the new certificate")


def terminate_under_load(traffic: Traffic) -> int:
    chance = random.Random(0)
    calls = []
    for number in range(LAST_BURST):
        request = traffic.request(chance)
        traffic.expected[request.request_id] += ("UNAVAILABLE", "CANCELLED")
        calls.append((request, traffic.stub.Detect.future(request)))
        if number == LAST_BURST * 3 // 4:
            calls[0][1].result()
            traffic.server.process.terminate()
    for request, call in calls:
        traffic.collect(request, call)
    return traffic.server.process.wait(timeout=120)


def soak(folder: Path, requests: int, rounds: int, largest_side: int, model=None) -> Report:
    """Each round has one of every disturbance. Memory is compared after the first two and last."""
    model = model or tiny_yolo(folder / "tiny.torchscript", input_size=min(largest_side, 320))
    site = Site(folder, model)
    with Server(site.models, *site.flags()) as server, ThreadPoolExecutor(2 * CLIENTS) as pool:
        traffic, started = Traffic(server, site.authorities, largest_side), time.monotonic()
        traffic.visit("busy")  # Or its first load could pass for the first reload.
        clients = [pool.submit(traffic.run, requests, seed) for seed in range(CLIENTS)]
        memory, stalled = [], []
        # Read once, since the kernel drops the pages of libraries whenever it likes.
        mapped_files = server.memory("RssFile")

        def reached(count: float) -> bool:
            memory[-1].append(server.memory("RssAnon") + mapped_files)
            return len(traffic.seen) >= count or all(client.done() for client in clients)

        for number in range(1, rounds + 1):
            stalled.append(pool.submit(traffic.stall_uploads))
            site.replace_model(server)
            for name in RARE_MODELS:
                traffic.visit(name)
            site.rotate_certificate(server)
            memory.append([])
            wait_until(lambda n=number: reached(n * requests / rounds), "traffic", 3600)
        for client in clients:
            client.result()
        endings = [each.result() for each in stalled]
        events = Counter(
            {
                "reloads": int(server.metric("boxserve_model_loads_total", model="busy")) - 1,
                "evictions": int(server.metric("boxserve_model_evictions_total")),
                "stalled uploads": sum(map(len, endings)),
                "rotations": rounds,
            }
        )
        status = terminate_under_load(traffic)

    # Medians under load, since what is in flight at one instant varies by megabytes.
    early, late = statistics.median(memory[1]), statistics.median(memory[-1])
    problems = audit(traffic, server.log().splitlines())
    problems += [f"stalled uploads ended in {each}" for each in endings if each != STALLED_ENDINGS]
    if status != 0:
        problems.append(f"the server exited with {status}")
    if abs(late / early - 1) > MEMORY_TOLERANCE:
        problems.append(f"memory went from {early / 2**20:.1f} to {late / 2**20:.1f} MiB")
    codes = Counter(traffic.seen.values())
    return Report(codes, events, early, late, time.monotonic() - started, problems)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=50, help="of reloads and other disturbances")
    parser.add_argument("--largest-side", type=int, default=64, help="of the images, in pixels")
    parser.add_argument("--model", type=Path, help="a model file, in place of a tiny seeded one")
    with tempfile.TemporaryDirectory() as folder:
        report = soak(Path(folder), **vars(parser.parse_args()))
    print(f"{report.codes.total()} requests in {report.seconds:.0f} s")
    for counts in (report.codes, report.events):
        print(", ".join(f"{count} {name}" for name, count in counts.most_common()))
    print(
        f"resident memory: {report.early_memory / 2**20:.1f} MiB in the second round, "
        f"{report.late_memory / 2**20:.1f} MiB in the last "
        f"({report.late_memory / report.early_memory - 1:+.1%})"
    )
    print("\n".join(report.problems[:20]) or "each was answered exactly once; exit status 0")
    return 1 if report.problems else 0


if __name__ == "__main__":
    sys.exit(main())
