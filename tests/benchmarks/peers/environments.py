"""The peers' Python environments, which live in the cache and never touch the project's own."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from tests.support.cache import cache_root, cached
from tests.support.data import ROOT

HERE = Path(__file__).parent

# Ultralytics' analytics are turned off by importing tests.support.models.
QUIET = {
    "NNCF_CI": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
}


def variables(**more: str) -> dict[str, str]:
    return {**os.environ, **QUIET, "PYTHONPATH": f"{ROOT}:{os.environ['PYTHONPATH']}", **more}


def python(*, torch: bool) -> Path:
    """The interpreter of one of the two environments, which is installed if it is missing."""
    requirements = HERE / ("requirements-torch.txt" if torch else "requirements.txt")
    digest = hashlib.sha256(requirements.read_bytes() + os.path.realpath(sys.prefix).encode())
    prefix = cache_root().parent / "peers" / digest.hexdigest()[:12]
    interpreter = prefix / "bin" / "python"
    if (prefix / "complete").exists():
        return interpreter

    def uv(*arguments: object) -> None:
        cache = {"UV_CACHE_DIR": str(cache_root().parent / "uv")}
        subprocess.run(["uv", "-q", *map(str, arguments)], check=True, env={**cache, **os.environ})

    print(f"Installing {requirements.name} into {prefix}", file=sys.stderr)
    uv("venv", "--clear", "--python", sys.executable, *["--system-site-packages"] * torch, prefix)
    uv("pip", "install", "--python", interpreter, *["--no-deps"] * torch, "-r", requirements)
    if not torch:
        # Without this package OpenVINO has no means to send anything.
        uv("pip", "uninstall", "--python", interpreter, "openvino-telemetry")
    (prefix / "complete").touch()
    return interpreter


def exported(source: Path | str) -> Path:
    """The folder of a YOLO checkpoint's files for the peers, or of those of a DETR's repository."""
    script = "export" if isinstance(source, Path) else "export_detr"

    def export(folder: Path) -> None:
        command = [python(torch=True), "-W", "ignore", "-m", f"{__package__}.{script}"]
        subprocess.run([*command, source, folder], check=True, env=variables())

    return cached("peers", [source, HERE / f"{script}.py", HERE / "requirements-torch.txt"], export)
