"""Runs beside the server that `boxserve-models serve` becomes, and keeps its exports current.

Each export runs in a process of its own, so that PyTorch's memory is not held in between.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from boxserve.models.folder import checkpoints_in, export_of, remove_stale_exports

_POLL_SECONDS = 1.0


def _stamps(source: Path) -> dict[Path, tuple[int, int]]:
    found = ((path, path.stat()) for path in checkpoints_in(source, quiet=True) if path.exists())
    return {path: (status.st_size, status.st_mtime_ns) for path, status in found}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("server", type=int)
    parser.add_argument("source", type=Path)
    parser.add_argument("destination", type=Path)
    arguments, export_flags = parser.parse_known_args()
    source, destination = arguments.source, arguments.destination
    export = [sys.executable, "-m", "boxserve.models", "export", source, "--to", destination]
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the server, whose end is ours.

    seen = _stamps(source)
    # One may have been added while the others were exported.
    exported = {path: seen[path] for path in seen if export_of(path, source, destination).exists()}
    while os.getppid() == arguments.server:
        time.sleep(_POLL_SECONDS)
        # A file that is still being copied is left until it has stayed the same for one poll.
        before, seen = seen, _stamps(source)
        if seen == before != exported:
            subprocess.run([*export, *export_flags], stdin=subprocess.DEVNULL, check=False)
            remove_stale_exports(destination, [export_of(one, source, destination) for one in seen])
            exported = seen


if __name__ == "__main__":
    main()
