"""Starts a server, sends it photos over gRPC, then prints and draws what it finds."""

import argparse
import contextlib
import importlib.util
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import boxserve
from boxserve.models.catalogue import pull
from boxserve.models.errors import ExportError, say
from boxserve.models.exporting import SUFFIX, Options

ROOT = Path(__file__).resolve().parents[2]
MODEL, SPARE_MODEL = "yolo11n", "detr-resnet-50"


class DemoError(Exception):
    pass


def bundled_photo() -> Path:
    package = importlib.util.find_spec("ultralytics")
    if package is None or package.origin is None:
        raise DemoError("there is no photo to send. Name one: ./run demo IMAGE")
    return Path(package.origin).parent / "assets" / "bus.jpg"


def obtain_model(folder: Path) -> str:
    def obtain(name: str) -> str:
        if not (folder / f"{name}{SUFFIX}").exists():
            pull(name, folder, Options())
        return name

    try:
        return obtain(MODEL)
    except ExportError as error:
        say(f"Using {SPARE_MODEL}, because {MODEL} cannot be had: {error}")
        return obtain(SPARE_MODEL)


@contextlib.contextmanager
def running_server(models: Path, environment: dict[str, str]) -> Iterator[str]:
    """Yields the gRPC address once the models are warm."""
    command = ["boxserve", "serve", "--models", str(models)]
    command += ["--grpc", "127.0.0.1:0", "--http", "off", "--metrics", "off"]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            while not re.search(r"\bready models=", text := Path(log.name).read_text()):
                if server.poll() is not None or "no model is ready" in text:
                    raise DemoError(f"the server did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.05)
            yield re.findall(r"listening protocol=grpc address=(\S+)", text)[0]
        finally:
            server.terminate()


def print_detections(image: Path, found: boxserve.Detections, milliseconds: float) -> None:
    print(
        f"\n{image.name}: {len(found)} found by {found.model} "
        f"on {found.execution.device} in {milliseconds:.0f} ms"
    )
    width = max(map(len, ["label", *found.labels]))
    print(f"  {'label':{width}}  score" + "".join(f"{x:>8}" for x in ("x1", "y1", "x2", "y2")))
    for detection in found:
        corners = "".join(f"{value:8.1f}" for value in detection.box)
        print(f"  {detection.label:{width}}  {detection.score:5.3f}{corners}")


def shown(path: Path) -> str:
    """As the user would type it from where they are."""
    here = Path.cwd()
    return shlex.quote(str(path.relative_to(here) if path.is_relative_to(here) else path))


def detect_all(client: boxserve.Client, model: str, images: list[Path], output: Path) -> bool:
    """Returns whether every image was read."""
    written: set[Path] = set()
    for number, image in enumerate(images, 1):
        started = time.perf_counter()
        try:
            found = client.detect(image, model=model)
        except (boxserve.Error, OSError) as error:
            say(f"{image}: {error}")
            continue
        print_detections(image, found, 1000 * (time.perf_counter() - started))
        target = output / f"{image.stem}.jpg"
        if target in written or target.resolve() in map(Path.resolve, images):
            target = output / f"{image.stem}-{number}.jpg"
        output.mkdir(parents=True, exist_ok=True)
        found.draw().save(target, quality=92)
        written.add(target)
        print(f"  Drawn in {shown(target)}", flush=True)
    return len(written) == len(images)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run demo", description=__doc__)
    parser.add_argument("images", nargs="*", type=Path, metavar="IMAGE", help="default: a street")
    parser.add_argument("--models", type=Path, default=ROOT / "models", metavar="DIR")
    parser.add_argument("--output", type=Path, default=ROOT / "demo-output", metavar="DIR")
    parser.add_argument("--device", default=os.environ.get("BOXSERVE_DEVICE"), help="such as cpu")
    arguments = parser.parse_args()
    # Copied before an export limits the threads in it, and without a real server's settings.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("BOXSERVE_")
    }
    device_flag = ""
    if arguments.device:
        environment["BOXSERVE_DEVICE"] = arguments.device
        device_flag = f" --device {shlex.quote(arguments.device)}"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        images = arguments.images or [bundled_photo()]
        if missing := [image for image in images if not image.is_file()]:
            raise DemoError(f"there is no file {missing[0]}")
        model = obtain_model(arguments.models)
        say("Starting the server")
        with (
            running_server(arguments.models, environment) as address,
            boxserve.Client(address) as client,
        ):
            succeeded = detect_all(client, model, images, arguments.output)
    except (DemoError, ExportError, OSError) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130

    print(
        "\nThe server has stopped. To go on:\n"
        f"  ./run serve --models {shown(arguments.models)}{device_flag}\n"
        f"  ./run exec boxserve detect IMAGE --model {model} --server 127.0.0.1:50051\n"
        "  ./run exec boxserve-models list"
    )
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
