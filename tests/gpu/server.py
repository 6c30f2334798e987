"""Runs the packed server. Unlike the tests' own, it logs to a file that outlives a timeout."""

import contextlib
import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import boxserve

# The step's own timeout is what ends a hang.
PATIENCE_SECONDS = 3600


@dataclass
class Server:
    process: subprocess.Popen
    address: str
    # It never retries, which would hide a failed request.
    client: boxserve.Client
    seconds_to_ready: float

    def bench(self, photos: Path, clients: int, seconds: float) -> dict:
        """What `boxserve bench` reports. Every request must be served."""
        command = [self.process.args[0], "bench", photos, "--server", self.address, "--json"]
        command += ["--concurrency", clients, "--duration", f"{round(seconds * 1000)}ms"]
        # Its warm-up has one client, and so forms no batch.
        command += ["--warmup", 0]
        report = json.loads(subprocess.check_output(list(map(str, command))))
        assert list(report["codes"]) == ["OK"], report
        return report


def wait_for(process: subprocess.Popen, condition: Callable):
    """The condition's first true value, unless the server exits first."""
    while not (value := condition()):
        assert process.poll() is None, f"the server exited with {process.returncode}"
        time.sleep(0.05)
    return value


def _have_loaded(client: boxserve.Client) -> bool:
    models = client.models()
    failed = {model.name: model.error for model in models if model.state == "FAILED"}
    assert not failed, failed
    return {model.state for model in models} == {"READY"}


@contextlib.contextmanager
def serving(binary: Path, flags: list, variables: dict[str, str], log: Path) -> Iterator[Server]:
    """Yields once every model is ready. Afterwards the server must exit with 0."""
    command = [str(binary), "serve", "--grpc", "127.0.0.1:0", "--http", "off", "--metrics", "off"]
    command += map(str, flags)
    started = time.monotonic()
    with log.open("a") as output:
        print("\n$", *map("=".join, variables.items()), *command, file=output, flush=True)
        log_start = output.tell()
        process = subprocess.Popen(command, env=os.environ | variables, stderr=output)
    try:
        listening = re.compile(rb"protocol\W+grpc\W+address\W+(127\.0\.0\.1:\d+)\s")
        found = wait_for(process, lambda: listening.search(log.read_bytes(), log_start))
        address = found[1].decode()
        with boxserve.Client(address, retries=0, timeout=PATIENCE_SECONDS) as client:
            wait_for(process, lambda: _have_loaded(client))
            yield Server(process, address, client, time.monotonic() - started)
        process.terminate()
        assert process.wait() == 0, f"the server exited with {process.returncode}"
    finally:
        process.kill()
        process.wait()
