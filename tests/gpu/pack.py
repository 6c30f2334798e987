"""Packs a server that was built against pip's PyTorch, with its libraries, models and photos."""

import argparse
import json
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from deploy.scripts.copy_libraries import needed_by
from tests.support.data import ROOT
from tests.support.models import ultralytics_export
from tests.support.parity import shared_photos

MIB = 1 << 20
# The host takes 64 MiB, the checkout included. The rest is room for edits after packing.
LIMIT_BYTES = 62 * MIB
MODELS = {"boxes": "yolov8n", "masks": "yolov8n-seg"}
PHOTO_COUNT = 48
ENVIRONMENT = Path(sys.prefix)


def output(*command) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True)


def require_only_the_wheels_headers(build: Path) -> None:
    """The environment has a LibTorch of its own, and a mix of the two can compile and link."""
    headers = output("ninja", "-C", build, "-t", "deps")
    pattern = rf"\S*{ENVIRONMENT.name}/include/(?:ATen|c10|caffe2|torch)/\S*"
    if stray := re.search(pattern, headers):
        sys.exit(f"pack: the build read {stray[0]}, which is not the wheel's.")


def libraries_to_carry(programs: list[Path], wheel: Path) -> list[Path]:
    """All that the programs load from the environment. The host has the wheels' and glibc's."""
    seen = {path.name for path in [*wheel.glob("lib/*"), *wheel.parent.glob("nvidia/*/lib/*")]}
    waiting, libraries = list(programs), []
    while waiting:
        for name in set(needed_by(waiting.pop(), ENVIRONMENT)) - seen:
            seen.add(name)
            library = ENVIRONMENT / "lib" / name
            if library.exists():
                libraries.append(library)
                waiting.append(library)
    return libraries


def fill(folder: Path, build: Path, wheel: Path) -> None:
    server, bridge = build / "bin/boxserve", build / "tests/lib/libboxserve_bridge.so"
    for name in ("bin", "lib", "models", "photos"):
        (folder / name).mkdir()
    strip = ENVIRONMENT / "bin/x86_64-conda-linux-gnu-strip"
    output(strip, server, "-o", folder / "bin/boxserve")
    for library in [bridge, *libraries_to_carry([server, bridge], wheel)]:
        output(strip, "--strip-unneeded", library, "-o", folder / "lib" / library.name)

    for name, checkpoint in MODELS.items():
        # The server widens the weights at load, so every precision can be asked of one file.
        export = ultralytics_export(checkpoint, dynamic=True, half=True)
        shutil.copyfile(export, folder / f"models/{name}.torchscript")
    photos = shared_photos("coco/images")[:PHOTO_COUNT]
    if len(photos) < PHOTO_COUNT:
        sys.exit(f"pack: it needs {PHOTO_COUNT} photos in coco/images, and found {len(photos)}.")
    for photo in photos:
        shutil.copyfile(photo, folder / "photos" / photo.name)

    facts = {
        "torch": runpy.run_path(str(wheel / "version.py"))["__version__"],
        "commit": output("git", "describe", "--always", "--dirty").strip(),
        "models": MODELS,
    }
    (folder / "pack.json").write_text(json.dumps(facts))


def checkout_bytes() -> int:
    listed = output("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    paths = (ROOT / name for name in listed.split("\0"))
    return sum(path.stat().st_size for path in paths if path.is_file())


def require_room(pack: Path, limit_bytes: int) -> None:
    packed, checkout = pack.stat().st_size, checkout_bytes()
    sizes = f"{packed / MIB:.1f} MiB, and the checkout {checkout / MIB:.1f} MiB"
    if packed + checkout > limit_bytes:
        pack.unlink()
        sys.exit(
            f"pack: it came to {sizes}, but together they may take {limit_bytes / MIB:.0f} MiB. "
            "Look for large untracked files, or for a library that the server has gained."
        )
    print(f"{pack} takes {sizes}, of {limit_bytes / MIB:.0f} MiB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("wheel", type=Path, help="the folder of pip's torch package")
    parser.add_argument("pack", type=Path)
    arguments = parser.parse_args()

    require_only_the_wheels_headers(arguments.build)
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder), arguments.build, arguments.wheel)
        with tarfile.open(arguments.pack, "w:gz", compresslevel=6) as archive:
            archive.add(folder, arcname=".")
    require_room(arguments.pack, LIMIT_BYTES)


if __name__ == "__main__":
    main()
