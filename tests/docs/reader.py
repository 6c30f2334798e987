"""A reader of the manual: a scratch folder with the files that it names, and a server to call."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile

from PIL import Image

from tests.support.certificates import write_certificates
from tests.support.data import ROOT
from tests.support.models import checkpoint, picture, tiny_yolo
from tests.support.server import BINARY, LISTENERS, wait_until
from tests.video.files import write_video

# The real script, except that it builds nothing under the other tests' feet.
_RUN = """#!/usr/bin/env bash
export BOXSERVE_SKIP_BUILD=1
case $1 in
  exec) exec {root}/run "$@" ;;
  serve) exec {root}/run exec boxserve "$@" ;;
  build) exec ninja -C {root}/build/cpu -t query "${{@:2}}" ;;
  *) echo "./run $1 is not for a test to run. Excuse this sample." >&2 && exit 1 ;;
esac
"""

# A sample with no imports goes on from the ones before it.
_FRAGMENT = """
import ast, asyncio
from pathlib import Path
import boxserve

def camera_frames():
    return Path("photos").glob("*.jpg")

with boxserve.Client("127.0.0.1:50051") as client:
    if waiting := eval(compile({code!r}, "sample", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)):
        asyncio.run(waiting)
"""

_LEAVES_THE_FOLDER = re.compile(
    r"\b(sudo|apt-get|pip|docker|kubectl|helm|micromamba|conda|pytest)\b|\w:(50051|8051|9051)\b"
)
_SERVING = re.compile(
    r"listening\W+protocol\W+metrics.*?\bready\b[^\n]*\bmodels\W+[1-9]", re.DOTALL
)


def write_models(folder):
    tiny_yolo(folder / "yolo11n.torchscript", labels=("person", "car", "bus"))
    return folder


class Reader:
    def __init__(self, folder, server, hub, comfyui):
        self.folder = folder
        self._swaps = {
            "127.0.0.1:50051": server.grpc,
            "http://127.0.0.1:8051": server.http,
            "0.0.0.0:50051": "127.0.0.1:0",
            "0.0.0.0:8051": "127.0.0.1:0",
            "/path/to/ComfyUI": str(comfyui),
            "/mnt/c/ComfyUI": str(comfyui),
        }
        self._environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("HF_")},
            **{f"BOXSERVE_{name.upper()}": "127.0.0.1:0" for name in LISTENERS},
            "BOXSERVE_FLAVOR": "cpu",
            "BOXSERVE_CACHE_DIR": str(comfyui.with_name("cache")),
            "CURL_HOME": str(folder),
            "HF_ENDPOINT": hub.url,
            "HF_HOME": str(folder / "hub"),
            "no_proxy": "127.0.0.1",
            "PATH": f"{BINARY.parent}:{os.environ['PATH']}",
        }
        self._furnish(server.models)

    def _furnish(self, models):
        (self.folder / "photos").mkdir()
        for seed, name in enumerate(["photo", "street", "photos/a", "photos/b"]):
            Image.fromarray(picture(seed, 320, 240)).save(self.folder / f"{name}.jpg")
        write_video(self.folder / "street.mp4", [picture(0, 320, 240)] * 3)
        shutil.copytree(models, self.folder / "models")
        shutil.copy(checkpoint("yolo11n"), self.folder / "yolo11n.pt")
        write_certificates(self.folder)
        # A copy, because its scripts write beside themselves.
        shutil.copytree(ROOT / "clients", self.folder / "clients")
        for name in ("build", "docs", "LICENSE"):
            (self.folder / name).symlink_to(ROOT / name)
        (self.folder / "run").write_text(_RUN.format(root=shlex.quote(str(ROOT))))
        (self.folder / "run").chmod(0o755)
        # Otherwise curl exits with 0 on an HTTP error.
        (self.folder / ".curlrc").write_text("fail\n")

    def shell(self, code):
        # The trap lets the script go on once the server that it started has been stopped.
        script = f"set -euo pipefail; trap : TERM\n{self._localise(code)}"
        return self._run("bash", "-c", script)

    def python(self, code):
        if not re.match(r"import |from ", code):
            code = _FRAGMENT.format(code=code)
        return self._run(sys.executable, "-c", self._localise(code))

    def _localise(self, code):
        usual = re.compile("|".join(map(re.escape, self._swaps)))
        risk = _LEAVES_THE_FOLDER.search(usual.sub("", code))
        assert not risk, f"'{risk[0]}' reaches beyond the test. See tests/docs/exceptions.py."
        return usual.sub(lambda found: self._swaps[found[0]], code)

    def _run(self, *command):
        """Returns what it printed. A server that it starts is stopped once that is ready."""
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
            stopped = 0

            def output():
                size = os.fstat(log.fileno()).st_size
                return os.pread(log.fileno(), size, 0).decode(errors="replace")

            def has_ended():
                nonlocal stopped
                assert "no model is ready" not in output(), output()
                if len(_SERVING.findall(output())) > stopped:
                    stopped += 1
                    os.killpg(process.pid, signal.SIGTERM)
                return process.poll() is not None

            try:
                wait_until(has_ended, "the sample to end", timeout=800)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            assert process.returncode == 0, output()
            return output()
