"""The steps that trouble a server at work. No healthy request may fail, or get other boxes."""

import itertools
import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

import boxserve
from tests.gpu.agreement import compare
from tests.gpu.rig import RCNN, Rig
from tests.gpu.server import Server, wait_for


class Load:
    """Clients that send the photos to the model "boxes" for the length of a `with` block."""

    CLIENTS = 16

    def __init__(self, rig: Rig, server: Server) -> None:
        self._server = server
        self._photos = list(zip(rig.photos, rig.expected("boxes"), strict=True))
        self._turns = itertools.count()
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(self.CLIENTS)
        # Pairs of the CPU's answer and this server's.
        self.served: list[tuple[boxserve.Detections, boxserve.Detections]] = []
        self.errors: list[boxserve.Error] = []

    def __enter__(self) -> "Load":
        self._clients = [self._pool.submit(self._send) for _ in range(self.CLIENTS)]
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._stop.set()
        if error_type:
            self._server.process.kill()  # It may never answer.
        for client in self._clients:
            client.result()

    def _send(self) -> None:
        """A client leaves at its first error."""
        while not self._stop.is_set():
            photo, expected = self._photos[next(self._turns) % len(self._photos)]
            try:
                self.served.append((expected, self._server.client.detect(photo, model="boxes")))
            except boxserve.Error as error:
                self.errors.append(error)
                return

    def wait_for_a_round(self) -> None:
        count = len(self.served) + self.CLIENTS
        wait_for(self._server.process, lambda: self.errors or len(self.served) >= count)
        assert not self.errors, self.errors

    def answers(self) -> list[boxserve.Detections]:
        return [answer for _, answer in self.served]

    def compare(self) -> dict:
        expected = [wanted for wanted, _ in self.served]
        return {"served": len(expected)} | compare(expected, self.answers(), "fp32")


def _fallback_kinds(answers: list[boxserve.Detections]) -> set[str]:
    return {step.kind for answer in answers for step in answer.execution.fallbacks}


def memory(rig: Rig) -> None:
    expected, limits = rig.expected("boxes"), rig.scale.memory_limits
    for limit in limits:
        flags = ("--fallback", "on", "--gpu-memory-limit", limit)
        with rig.case(limit) as figures, rig.serve(rig.model("boxes"), *flags) as server:
            answers = rig.detect_photos(server, "boxes", rounds=2)
            devices = Counter(answer.execution.device for answer in answers)
            kinds = _fallback_kinds(answers)
            figures.update(devices, fallbacks=",".join(sorted(kinds)) or "none")
            figures.update(matched=compare(expected, answers, "fp32")["matched"])
            assert {device.state for device in server.client.devices()} == {"READY"}
            if limit == limits[0]:
                rig.require_placement(answers, "fp32")
            if limit == limits[-1] and rig.device != "cpu":
                assert set(devices) == {"cpu"}, "the limit had no effect"
                assert kinds & {"out_of_memory", "model_moved"}, kinds

    with rig.case("an image too large, then a small one") as figures:
        _check_overflow(rig, figures)


def _check_overflow(rig: Rig, figures: dict) -> None:
    limit, side = rig.scale.overflow
    folder = rig.new_folder()
    model, small, large = folder / "rcnn.ts", RCNN / "pictures/1_384x256.png", folder / "large.png"
    model.symlink_to(RCNN / "detectron2/caffe2_tracing.ts")
    # At its own size, so that the memory follows the image.
    model.with_suffix(".yaml").write_text("min_size: 0")
    canvas = Image.new("RGB", (side, side), "grey")
    canvas.paste(Image.open(small))
    canvas.save(large)
    expected = rig.on_cpu(model, [large, small])

    flags = ("--fallback", "on", "--gpu-memory-limit", limit, "--gpu-retry-interval", "200ms")
    with rig.serve(model, *flags) as server:
        rig.require_placement([server.client.detect(small)], "fp32")
        spilled = server.client.detect(large)
        assert spilled.execution.device == "cpu", spilled.execution
        assert rig.device == "cpu" or "out_of_memory" in _fallback_kinds([spilled])
        started = time.monotonic()
        while (after := server.client.detect(small)).execution.device != rig.device:
            assert time.monotonic() < started + 30, "the GPU was not used again"
        figures["back_after_s"] = round(time.monotonic() - started, 1)
    figures.update(compare(expected, [spilled, after], "fp32"))


def reload(rig: Rig) -> None:
    folder = rig.new_folder()
    (folder / "boxes.torchscript").symlink_to(rig.model("boxes"))
    rig.expected("boxes")  # Or its server would start beside this one.
    with rig.case("under load") as figures, rig.serve(folder, "--poll-interval", "100ms") as server:
        with Load(rig, server) as load:
            load.wait_for_a_round()
            # A setting that changes no answer, and shows when the new copy serves.
            for most in range(301, 301 + rig.scale.reloads):
                (folder / ".new").write_text(f"max_detections: {most}")
                (folder / ".new").rename(folder / "boxes.yaml")
                wait_for(server.process, lambda most=most: _has_reloaded(server, most))
                load.wait_for_a_round()
        assert not load.errors, load.errors
        rig.require_placement(load.answers(), "fp32")
        slowest_ms = max(answer.execution.times.total_ms for answer in load.answers())
        figures.update(load.compare(), reloads=rig.scale.reloads, slowest_ms=round(slowest_ms))


def _has_reloaded(server: Server, max_detections: int) -> bool:
    model = server.client.model("boxes")
    assert not model.error, model.error
    return model.max_detections == max_detections


def sigterm(rig: Rig) -> None:
    rig.expected("boxes")
    with rig.case("under load") as figures, rig.serve(rig.model("boxes")) as server:
        with Load(rig, server) as load:
            load.wait_for_a_round()
            served_before, started = len(load.served), time.monotonic()
            server.process.terminate()
            server.process.wait()
            figures["exit_s"] = round(time.monotonic() - started, 1)
        figures.update(load.compare(), served_after=len(load.served) - served_before)
        assert {error.code for error in load.errors} <= {"UNAVAILABLE"}, load.errors
        rig.require_placement(load.answers(), "fp32")


def _write_trap(path) -> np.ndarray:
    """Writes a model that indexes out of range, and returns the image that makes it do so.

    On a GPU that trips an assertion in the kernel, which poisons the process's context.
    """
    import torch

    from tests.support.tiny import tiny_yolo

    class Trap(torch.nn.Module):
        def __init__(self, yolo: torch.nn.Module) -> None:
            super().__init__()
            self.yolo = yolo

        def forward(self, images: torch.Tensor) -> torch.Tensor:
            is_red = (images[:, 0] - images[:, 1]).mean([1, 2]) > 0.9
            zeros = images.new_zeros([1])[is_red.long() * 1000]
            return self.yolo(images) + zeros.view(-1, 1, 1)

    metadata = {"config.txt": ""}
    yolo = torch.jit.load(tiny_yolo(path), _extra_files=metadata)
    torch.jit.script(Trap(yolo)).save(str(path), _extra_files=metadata)
    height, width = json.loads(metadata["config.txt"])["imgsz"]
    return np.full((height, width, 3), (255, 0, 0), np.uint8)


def sticky(rig: Rig) -> None:
    folder = rig.new_folder()
    (folder / "boxes.torchscript").symlink_to(rig.model("boxes"))
    red = _write_trap(folder / "trap.torchscript")
    rig.expected("boxes")
    with rig.case("under load") as figures, rig.serve(folder, "--fallback", "on") as server:
        rig.require_placement([server.client.detect(rig.photos[0], model="trap")], "fp32")
        with Load(rig, server) as load:
            load.wait_for_a_round()
            # The CPU, where it is replayed, refuses the index too.
            (sprung,) = server.client.detect_many([red], model="trap", return_errors=True)
            assert getattr(sprung, "code", "OK") == "INTERNAL", sprung
            load.wait_for_a_round()
        assert not load.errors, load.errors
        figures.update(load.compare(), **Counter(a.execution.device for a in load.answers()))

        later = server.client.detect(rig.photos[0], model="boxes")
        states = {device.name: device.state for device in server.client.devices()}
        figures["state"] = states[rig.device]
        if rig.has_real_gpu:
            assert (states[rig.device], later.execution.device) == ("LOST", "cpu")
            assert "device_lost" in _fallback_kinds([later])
        else:
            rig.require_placement([later], "fp32")
