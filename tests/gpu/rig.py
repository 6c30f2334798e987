"""What a step works with. As a program, it runs one step for driver.py."""

import contextlib
import importlib
import json
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import boxserve
from tests.gpu.server import Server, serving

RCNN = Path(__file__).resolve().parents[1] / "data/rcnn"


@dataclass(frozen=True)
class Scale:
    """How much work the steps do."""

    photo_count: int | None
    bench_seconds: float
    bench_clients: Sequence[int]
    threads: Sequence[int]
    # Short sides of images that are 640 pixels long.
    short_sides: Sequence[int]
    reloads: int
    box_counts: Sequence[int]
    # From one that holds every batch to one that cannot hold the weights.
    memory_limits: Sequence[str]
    # A limit that holds a small R-CNN at work, and the side of an image that it cannot hold.
    overflow: tuple[str, int]


FULL = Scale(
    photo_count=None,
    bench_seconds=2,
    bench_clients=(1, 8, 64),
    threads=(1, 2, 4, 8, 16),
    short_sides=range(128, 641, 64),
    reloads=3,
    box_counts=(1000, 5000, 30000),
    memory_limits=("2GiB", "128MiB", "1MiB"),
    overflow=("256MiB", 3600),
)
REHEARSAL = Scale(
    photo_count=8,
    bench_seconds=0.1,
    bench_clients=(1, 8),
    threads=(1, 2),
    short_sides=(128, 384),
    reloads=1,
    box_counts=(100, 4000),
    memory_limits=("2GiB", "16KiB"),
    overflow=("32MiB", 1280),
)


def _describe(failure: Exception) -> str:
    """One line for the summary. The log gets the whole traceback."""
    traceback.print_exception(failure)
    # A bare assertion has no text of its own.
    text = str(failure) or traceback.extract_tb(failure.__traceback__)[-1].line
    return " ".join(f"{type(failure).__name__}: {text}".split())


class Rig:
    def __init__(
        self, pack: str, work: str, server_log: str, cases_file: str, rehearsal: str | None
    ) -> None:
        self.pack, self.work = Path(pack), Path(work)
        self._server_log, self._cases_file = Path(server_log), Path(cases_file)
        self.binary = self.pack / "bin/boxserve"
        self.bridge = self.pack / "lib/libboxserve_bridge.so"
        self.scale = REHEARSAL if rehearsal else FULL
        self.photos = sorted((self.pack / "photos").iterdir())[: self.scale.photo_count]
        self.has_real_gpu = not rehearsal
        # The server may have a simulated GPU, which PyTorch in this process cannot use.
        self.device = "cpu" if rehearsal == "cpu" else "cuda:0"
        self.torch_device = "cpu" if rehearsal else "cuda:0"

    @contextlib.contextmanager
    def case(self, name: str) -> Iterator[dict]:
        """Yields a dict for figures. An exception fails the step, which goes on all the same."""
        print(f"--> {name}")
        figures, error = {}, ""
        try:
            yield figures
        except Exception as failure:
            error = _describe(failure)
        self.record(name, figures, error)

    def record(self, name: str, figures: dict, error: str) -> None:
        with self._cases_file.open("a") as cases:
            print(json.dumps({"name": name, "error": error, "figures": figures}), file=cases)

    def model(self, name: str) -> Path:
        return self.pack / f"models/{name}.torchscript"

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.work))

    def serve(self, models: Path, *flags: object, **variables: str):
        """On the device under test, with no fallback. Later flags win."""
        device = [] if "--device" in flags else ["--device", self.device]
        # A queue with room for the most clients that any step has.
        usual = ["--models", models, *device, "--fallback", "off", "--max-queue", 256]
        return serving(self.binary, [*usual, *flags], variables, self._server_log)

    def doctor(self, *flags: object) -> dict:
        command = [self.binary, "doctor", "--json", "--device", self.device, *flags]
        finished = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        print(finished.stdout)
        report = json.loads(finished.stdout or "{}")
        assert finished.returncode == 0, f"doctor exited with {finished.returncode}: {report}"
        (report["device"],) = (each for each in report["devices"] if each["name"] == self.device)
        assert report["device"]["state"] == "DEVICE_STATE_READY", report["device"]
        return report

    def precisions(self) -> list[str]:
        """Those of the device under test, from the widest."""
        if self.device == "cpu":
            return ["fp32"]
        offered = self._once("precisions", lambda: self.doctor()["device"]["precisions"])
        assert "fp32" in offered, offered
        return offered[::-1]

    def on_cpu(self, model: Path, images: Sequence[Path], **options) -> list[boxserve.Detections]:
        """What the server finds on the CPU in fp32, with no batches."""
        with self.serve(model, "--device", "cpu", "--max-batch", 1) as server:
            answers = server.client.detect_many(images, **options)
        assert {answer.execution.device for answer in answers} == {"cpu"}
        return answers

    def expected(self, name: str) -> list[boxserve.Detections]:
        """The CPU's answers for the photos, from one of the pack's models."""
        model, with_masks = self.model(name), name == "masks"
        return self._once(name, lambda: self.on_cpu(model, self.photos, with_masks=with_masks))

    def detect_photos(self, server: Server, name: str, rounds: int) -> list[boxserve.Detections]:
        """Sends every photo so many times, 32 at once."""
        options = {"model": name, "with_masks": name == "masks", "concurrency": 32}
        return server.client.detect_many(self.photos * rounds, **options)

    def require_placement(self, answers: Sequence[boxserve.Detections], precision: str) -> None:
        places = {(answer.execution.device, answer.execution.precision) for answer in answers}
        assert places == {(self.device, precision)}, f"it ran as {places}"
        steps = {step for answer in answers for step in answer.execution.fallbacks}
        assert not steps, steps

    def _once(self, name: str, compute):
        """Kept for later steps, each of which can also run alone."""
        path = self.work / f"{name}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(compute()))
        return pickle.loads(path.read_bytes())


def main(module: str, step: str, settings: str) -> None:
    rig = Rig(**json.loads(settings))
    try:
        getattr(importlib.import_module(f"tests.gpu.{module}"), step)(rig)
    except Exception as failure:
        rig.record("the step", {}, _describe(failure))


if __name__ == "__main__":
    main(*sys.argv[1:])
