"""A server that the nodes start for themselves, over ComfyUI's own models folder."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from pathlib import Path

from .bundled import boxserve
from .settings import ServerError

_LOOPBACK = "127.0.0.1"
_LOG_BYTES_SHOWN = 2000


def models_folder() -> Path | None:
    try:
        import folder_paths
    except ImportError:
        return None
    return Path(folder_paths.models_dir, "ultralytics")


def checkpoint_names() -> list[str]:
    folder = models_folder() or Path(os.devnull)
    return sorted(
        Path(parent, name).relative_to(folder).with_suffix("").as_posix()
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
        if name.endswith(".pt") and not name.startswith(".")
    )


def find_program(named: str | None) -> str | None:
    """`boxserve-models`, if the server is beside it. ComfyUI's scripts may not be on the PATH."""
    if sys.platform != "linux" or models_folder() is None:
        return None
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    program = shutil.which(named or "boxserve-models", path=path)
    if program is None:
        return None
    has_server = shutil.which("boxserve", path=os.pathsep.join([str(Path(program).parent), path]))
    return program if has_server else None


def _free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


class OwnServer:
    """It ends when its standard input closes, which is when ComfyUI ends in any way."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._url = ""

    @property
    def url(self) -> str | None:
        """None unless it is running."""
        return self._url if self._url and self._process and self._process.poll() is None else None

    def start(self, program: str) -> str:
        """Returns its address once it answers. The first start exports every checkpoint."""
        with self._lock:
            if self.url is None:
                self._url = ""
                self._url = self._launch(program)
            return self._url

    def _launch(self, program: str) -> str:
        address = f"{_LOOPBACK}:{_free_port()}"
        flags = ["--http", address, "--grpc", f"{_LOOPBACK}:0", "--metrics", f"{_LOOPBACK}:0"]
        command = [program, "serve", str(models_folder()), "--until-stdin-closes", *flags]
        # The nodes' variables are for a server elsewhere, and this one would refuse them.
        environment = {
            k: v for k, v in os.environ.items() if k not in ("BOXSERVE_TOKEN", "BOXSERVE_URL")
        }
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(
                [*command, "--load", "on-demand", "--log-level", "warning"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
            )
            while self._process.poll() is None:
                if lists_models(f"http://{address}"):
                    return f"http://{address}"
                time.sleep(0.2)
            log.seek(0)
            printed = log.read()[-_LOG_BYTES_SHOWN:].decode(errors="replace")
        raise ServerError(f"The nodes could not start boxserve:\n{printed}")


def lists_models(url: str) -> bool:
    try:
        with boxserve.Client(url, retries=0) as client:
            return bool(client.models(timeout=1))
    except boxserve.Error as error:
        return error.code == "UNAUTHENTICATED"
