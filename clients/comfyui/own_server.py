"""A server that the nodes start for themselves, and give each checkpoint when it is first used."""

from __future__ import annotations

import glob
import hashlib
import logging
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import threading
import time
from pathlib import Path
from typing import NamedTuple

from . import checkpoints
from .bundled import boxserve
from .settings import SETTINGS_FILE, ServerError

_LOOPBACK = "127.0.0.1"
_LOG_CHARACTERS_SHOWN = 2000

# Runs a command, and ends it once standard input closes, as it does however ComfyUI ends.
_UNTIL_INPUT_CLOSES = 'exec 3<&0; (read -r _ <&3; kill 0) >/dev/null 2>&1 & exec "$@" </dev/null'

_log = logging.getLogger("boxserve")


class Programs(NamedTuple):
    exporter: str
    server: str


def find_programs(named: str | None) -> Programs | None:
    """`named` is where boxserve-models is. None if this machine cannot run a server."""
    if sys.platform != "linux" or not checkpoints.folders():
        return None
    # Where pip puts programs, which is on the PATH only if the environment was activated.
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    path = os.pathsep.join([*folders, *os.get_exec_path()])
    exporter = shutil.which(Path(named or "boxserve-models").expanduser(), path=path)
    if exporter:
        beside = str(Path(exporter).parent)
        if server := shutil.which("boxserve", path=os.pathsep.join([beside, path])):
            return Programs(exporter, server)
    if named:
        problem = "has no boxserve beside it" if exporter else "is not a program"
        raise ServerError(
            f"In {SETTINGS_FILE}, program is {named!r}, which {problem}. Give the path of "
            "boxserve-models, in an environment that has boxserve[server,export]."
        )
    return None


def _exports_folder() -> Path:
    """One for each ComfyUI, since two may give one name to different checkpoints."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = Path(os.environ.get("BOXSERVE_CACHE_DIR") or caches / "boxserve")
    _, models = checkpoints.folders()[0]
    return cache / "comfyui" / hashlib.sha256(os.fsencode(models)).hexdigest()[:16]


def _environment() -> dict[str, str]:
    # Other BOXSERVE_ variables, such as a token, are meant for another server. Ultralytics sets
    # OMP_NUM_THREADS=1 when Impact Subpack imports it.
    return {
        name: value
        for name, value in os.environ.items()
        if name in ("BOXSERVE_CACHE_DIR", "BOXSERVE_THREADS")
        or not name.startswith(("BOXSERVE_", "OMP_NUM_THREADS"))
    }


def _spawn(*command: str, stderr: int | None = None) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", _UNTIL_INPUT_CLOSES, "sh", *command],
        stdin=subprocess.PIPE,
        stderr=stderr,
        env=_environment(),
        start_new_session=True,  # Or `kill 0` would reach ComfyUI.
    )


def _free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def _run_exporter(*command: str) -> None:
    with _spawn(*command, stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        printed = process.stderr.read().decode(errors="replace").strip()
        status = process.wait()
    if status == 0:
        return
    reason = printed.rpartition("boxserve-models: ")[2][-_LOG_CHARACTERS_SHOWN:]
    reason = reason.replace("pass --trust", f"add its name to trust in {SETTINGS_FILE}")
    if "boxserve[export]" in reason:
        reason += (
            " Give it an environment of its own, or it replaces ComfyUI's PyTorch. Then set "
            f"program in {SETTINGS_FILE} to the path of that environment's boxserve-models."
        )
    raise ServerError(f"boxserve could not export the model (status {status}): {reason}")


class OwnServer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._url = ""
        self._exported: set[str] = set()

    @property
    def was_started(self) -> bool:
        return self._process is not None

    def export(self, programs: Programs, checkpoint: checkpoints.Checkpoint, trust: bool) -> str:
        """Returns the name to ask for. Each version has its own, so an old one never answers."""
        name, folder = f"{checkpoint.name}.{checkpoint.version()}", _exports_folder()
        target = folder / f"{name}.torchscript"
        with self._lock:
            if name in self._exported and target.exists():
                return name
            if not target.exists():
                _log.info("boxserve: exporting %r, which is done once.", checkpoint.name)
            flags = [f"--to={folder}", f"--name={name}", *["--trust"] * trust]
            _run_exporter(programs.exporter, "export", str(checkpoint.path.absolute()), *flags)
            self._exported.add(name)
            versions = f"{glob.escape(checkpoint.name)}.{'[0-9a-f]' * 8}.torchscript"
            for earlier in set(folder.glob(versions)) - {target}:
                earlier.unlink(missing_ok=True)
        return name

    def start(self, programs: Programs) -> str:
        """Returns its address once it answers. One that has died is started again."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._launch(programs.server)
            return self._url

    def _launch(self, server: str) -> None:
        address = f"{_LOOPBACK}:{_free_port()}"
        self._url = f"http://{address}"
        self._process = _spawn(
            *(server, "serve", f"--models={_exports_folder()}", "--poll-interval=500ms"),
            *("--load=on-demand", "--device=cpu", "--log-level=warning"),
            *(f"--http={address}", f"--grpc={_LOOPBACK}:0", "--metrics=off"),
        )
        while not answers(self._url):
            if (status := self._process.poll()) is not None:
                raise ServerError(
                    f"The nodes started {server}, and it ended with status {status}. "
                    "Its reason is in the terminal that runs ComfyUI."
                )
            time.sleep(0.1)
        _log.info("boxserve: the nodes' own server is at %s.", self._url)


def answers(url: str) -> bool:
    try:
        with boxserve.Client(url, retries=0) as client:
            client.models(timeout=1)
    except boxserve.Error as error:
        return error.code == "UNAUTHENTICATED"
    return True
