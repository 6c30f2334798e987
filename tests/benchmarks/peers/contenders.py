"""Starts each contender as a process, and times one request to it."""

import contextlib
import http.client
import ipaddress
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

from tests.benchmarks.peers import environments
from tests.benchmarks.peers.host import LOOPBACK
from tests.support.server import Server, wait_until

CORES = len(os.sched_getaffinity(0))
CLIENTS = 4 * CORES


class PeerError(Exception):
    pass


@dataclass
class Answer:
    seconds: float
    rows: list[list[float]]
    stages: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Setup:
    engine: str
    model: Path
    warm_up: list[Path]
    workers: int = 1


class Contender(contextlib.ExitStack):
    name: str
    pid: int

    def ask(self, photo: Path) -> Answer:
        raise NotImplementedError

    def ask_together(self, photos: list[Path], clients: Executor) -> list[Answer]:
        return list(clients.map(self.ask, photos))

    def processes(self) -> list[psutil.Process]:
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]

    def peak_megabytes(self) -> float:
        """The sum of each process's own peak."""
        lines = [
            line
            for process in self.processes()
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
        ]
        return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6

    def require_loopback(self) -> None:
        for process in self.processes():
            for connection in process.net_connections():
                address = ipaddress.ip_address(connection.laddr.ip)
                if not (getattr(address, "ipv4_mapped", None) or address).is_loopback:
                    raise RuntimeError(f"{self.name} opened {connection.laddr}, beyond loopback")

    def pause(self) -> None:
        """Stops it until `resume`, so that its polling takes nothing from another's turn."""
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()

    def resume(self) -> None:
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()


class Field(contextlib.ExitStack):
    """The contenders of one race, each started, warmed and paused."""

    def __init__(self, warm_up: list[Path]) -> None:
        super().__init__()
        self.warm_up = warm_up
        self.contenders: list[Contender] = []

    def add(self, contender: Contender) -> Contender:
        self.enter_context(contender)
        print(f"Starting {contender.name}", file=sys.stderr)
        for photo in self.warm_up:
            contender.ask(photo)
        contender.require_loopback()
        contender.pause()
        self.contenders.append(contender)
        return contender


class Boxserve(Contender):
    def __init__(self, model: Path, binary: Path | None = None, name: str = "boxserve") -> None:
        super().__init__()
        self.name = name
        server = self.enter_context(Server(model, binary=binary))
        self.pid = server.process.pid
        self.callback(self.resume)
        self._client = server.client()

    def ask(self, photo: Path, **options) -> Answer:
        jpeg = photo.read_bytes()
        start = time.perf_counter()
        found = self._client.detect(jpeg, **options)
        seconds = time.perf_counter() - start
        rows = np.column_stack([found.boxes, found.scores, found.class_ids]).tolist()
        return Answer(seconds, rows, vars(found.execution.times))


class Peer(Contender):
    def __init__(self, name: str, setup: Setup) -> None:
        super().__init__()
        self.name = name
        self.setup = setup
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="peer")))

    def launch(self, *command: object, **variables: str) -> None:
        setup = self.setup
        settings = {**vars(setup), "threads": max(1, CORES // setup.workers)}
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=environments.variables(
                    PEER_SETTINGS=json.dumps(settings, default=str),
                    TMPDIR=str(self.folder),
                    **variables,
                ),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if isinstance(self, InProcess) else log,
                stderr=log,
                text=True,
            )
        self.pid = self.process.pid
        self.callback(self._stop)

    def failure(self) -> PeerError:
        return PeerError(f"{self.name} failed:\n{(self.folder / 'log').read_text()[-4000:]}")

    def _stop(self) -> None:
        if self.process.poll() is not None:
            return
        self.resume()
        processes = self.processes()
        self.process.terminate()
        for survivor in psutil.wait_procs(processes, timeout=3)[1]:
            with contextlib.suppress(psutil.NoSuchProcess):
                survivor.kill()


class InProcess(Peer):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.engine, setup)
        borrows_ours = setup.engine in ("Ultralytics", "torchvision")
        python = sys.executable if borrows_ours else environments.python(torch=False)
        self.launch(python, "-m", f"{__package__}.host", "in_process", CLIENTS)

    def ask(self, photo: Path) -> Answer:
        return self.ask_together([photo])[0]

    def ask_together(self, photos: list[Path], _clients: Executor | None = None) -> list[Answer]:
        """Its clients are threads of its own."""
        print(json.dumps(photos, default=str), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise self.failure()
        return [Answer(*answer) for answer in json.loads(line)]


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


class HttpPeer(Peer):
    """Asked through the standard library over kept connections: the lightest client there is."""

    def __init__(self, server: str, setup: Setup) -> None:
        super().__init__(f"{server} over {setup.engine}", setup)
        self.port = _free_port()
        self._local = threading.local()

    def request(self, jpeg: bytes) -> tuple[str, bytes, dict[str, str]]:
        raise NotImplementedError

    def rows(self, _reply: http.client.HTTPResponse, body: bytes) -> list[list[float]]:
        return json.loads(body)

    def ask(self, photo: Path) -> Answer:
        request = self.request(photo.read_bytes())
        return wait_until(lambda: self._try(request), self.name)

    def _try(self, request: tuple[str, bytes, dict[str, str]]) -> Answer | None:
        """Nothing while it starts, or if it has closed a connection that lay idle."""
        if self.process.poll() is not None:
            raise self.failure()
        if not hasattr(self._local, "connection"):
            self._local.connection = http.client.HTTPConnection(LOOPBACK, self.port, timeout=300)
            self.callback(self._local.connection.close)
        start = time.perf_counter()
        try:
            self._local.connection.request("POST", *request)
            reply = self._local.connection.getresponse()
            body = reply.read()
        except ConnectionError:
            self._local.connection.close()
            return None
        if reply.status >= 500 and reply.status != 503:
            raise self.failure()
        if reply.status != 200:
            return None
        rows = self.rows(reply, body)
        return Answer(time.perf_counter() - start, rows)


class LitServe(HttpPeer):
    def __init__(self, setup: Setup) -> None:
        super().__init__("LitServe", setup)
        python = environments.python(torch=False)
        self.launch(python, "-m", f"{__package__}.host_litserve", self.port, setup.workers)

    def request(self, jpeg: bytes) -> tuple[str, bytes, dict[str, str]]:
        boundary = "5c1e0b7e9a6d4f38b2c7"
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="jpeg"; filename="a"\r\n\r\n'
        body = head.encode() + jpeg + f"\r\n--{boundary}--\r\n".encode()
        return "/predict", body, {"Content-Type": f"multipart/form-data; boundary={boundary}"}


class Triton(HttpPeer):
    LENGTH = "Inference-Header-Content-Length"

    def __init__(self, setup: Setup) -> None:
        super().__init__("Triton", setup)
        python = environments.python(torch=False)
        # Its back end loads libpython, and nothing else of the project's libraries.
        for library in Path(sys.prefix, "lib").glob("libpython3*.so*"):
            (self.folder / library.name).symlink_to(library)
        self.launch(
            *(python, "-m", f"{__package__}.host", "triton", self.port, setup.workers),
            LD_LIBRARY_PATH=str(self.folder),
            PYTRITON_HOME=str(self.folder),
            PATH=f"{python.parent}:{os.environ['PATH']}",
        )

    def request(self, jpeg: bytes) -> tuple[str, bytes, dict[str, str]]:
        return "/v2/models/model/infer", jpeg, {self.LENGTH: "0"}

    def rows(self, reply: http.client.HTTPResponse, body: bytes) -> list[list[float]]:
        tensor = body[int(reply.headers.get(self.LENGTH, len(body))) :]
        return np.frombuffer(tensor, np.float32).reshape(-1, 6).tolist()


class TorchServe(HttpPeer):
    def __init__(self, setup: Setup) -> None:
        if not shutil.which("java"):
            raise SystemExit("TorchServe needs Java 17 or later on PATH, or --skip TorchServe.")
        super().__init__("TorchServe", setup)
        python = environments.python(torch=True)
        archive = self.folder / "store" / "model"
        (archive / "MAR-INF").mkdir(parents=True)
        (archive / "handler.py").write_text(f"from {__package__}.host import handle\n")
        model = {"modelName": "model", "modelVersion": "1", "handler": "handler.py"}
        manifest = {"runtime": "python", "model": model, "archiverVersion": "0.12.0"}
        (archive / "MAR-INF" / "MANIFEST.json").write_text(json.dumps(manifest))
        properties = {
            "inference_address": f"http://{LOOPBACK}:{self.port}",
            "management_address": f"http://{LOOPBACK}:{_free_port()}",
            "metrics_address": f"http://{LOOPBACK}:{_free_port()}",
            "grpc_inference_address": LOOPBACK,
            "grpc_inference_port": _free_port(),
            "grpc_management_address": LOOPBACK,
            "grpc_management_port": _free_port(),
            "enable_metrics_api": "false",
            "disable_system_metrics": "true",
            "async_logging": "true",
            "default_workers_per_model": setup.workers,
        }
        (self.folder / "config").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
        self.launch(
            *(python, python.with_name("torchserve"), "--start", "--foreground", "--ncs"),
            *("--disable-token-auth", "--ts-config", "config"),
            *("--model-store", "store", "--models", "model=model"),
            TEMP=str(self.folder),
        )

    def request(self, jpeg: bytes) -> tuple[str, bytes, dict[str, str]]:
        return "/predictions/model", jpeg, {"Content-Type": "application/octet-stream"}
