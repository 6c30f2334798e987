"""A YOLO file in plain PyTorch with torchvision's NMS, as a small Python service would run it.

Each client's thread decodes its own image, and one thread runs the network on one image at a time.
There is no network hop, which is in its favour.
"""

import io
import itertools
import json
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image
from torch.nn import functional

from boxserve import Detection
from tests.gpu.agreement import MIN_SCORE

NMS_IOU = 0.7
MAX_DETECTIONS = 300
STRIDE = 32


class Answer:
    """As much of boxserve.Detections as agreement.py reads."""

    def __init__(self, rows: np.ndarray) -> None:
        self.boxes, self.scores, self.class_ids = rows[:, :4], rows[:, 4], rows[:, 5]

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self):
        for row in zip(self.boxes, self.scores, self.class_ids, strict=True):
            yield Detection(*row, label="", keypoints=[], mask=None)


def as_if_traced_on(device: str, model: Path) -> io.BytesIO:
    """A trace names its device in its code, where `map_location` does not reach."""
    rewritten = io.BytesIO()
    with zipfile.ZipFile(model) as source, zipfile.ZipFile(rewritten, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith(".py"):
                content = content.replace(b'device("cpu")', f'device("{device}")'.encode())
            target.writestr(name, content)
    rewritten.seek(0)
    return rewritten


class Peer:
    def __init__(self, model: Path, device: str, half: bool) -> None:
        self._device, self._dtype = device, torch.float16 if half else torch.float32
        metadata = {"config.txt": ""}
        network = torch.jit.load(as_if_traced_on(device, model), device, _extra_files=metadata)
        self._network = network.to(self._dtype)
        self._side = max(json.loads(metadata["config.txt"])["imgsz"])
        self._worker = ThreadPoolExecutor(1)

    def __enter__(self) -> "Peer":
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.shutdown()

    def detect(self, file: bytes) -> Answer:
        image = Image.open(io.BytesIO(file)).convert("RGB")
        original = np.array(image.size)
        size = (original * self._side / original.max()).round().astype(int)
        pixels = np.array(image.resize(tuple(size), Image.Resampling.BILINEAR))
        padding = -size % STRIDE
        before = padding // 2
        margins = np.stack([before, padding - before], 1).flatten().tolist()
        rows = self._worker.submit(self._run, torch.from_numpy(pixels), margins).result()
        corners = (rows[:, :4].reshape(-1, 2) - before) * original / size
        rows[:, :4] = corners.clip(0, original).reshape(-1, 4)
        return Answer(rows)

    def _run(self, pixels: torch.Tensor, margins: list[int]) -> np.ndarray:
        # The optimiser would compile again for each new shape, for seconds.
        with torch.inference_mode(), torch.jit.optimized_execution(False):
            planes = functional.pad(pixels.to(self._device).permute(2, 0, 1), margins, value=114)
            head = self._network(planes[None].contiguous().to(self._dtype) / 255)[0].T.float()
            scores, classes = head[:, 4:].max(1)
            rows = torch.cat([head[:, :4], scores[:, None], classes[:, None]], 1)
            rows = rows[scores > MIN_SCORE]
            rows[:, :4] = torchvision.ops.box_convert(rows[:, :4], "cxcywh", "xyxy")
            kept = torchvision.ops.batched_nms(rows[:, :4], rows[:, 4], rows[:, 5], NMS_IOU)
            return rows[kept[:MAX_DETECTIONS]].cpu().numpy()

    def requests_per_second(self, files: list[bytes], clients: int, seconds: float) -> float:
        turns, started = itertools.count(), time.monotonic()

        def keep_sending(_client: int) -> None:
            while True:
                self.detect(files[next(turns) % len(files)])
                if time.monotonic() > started + seconds:
                    return

        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(keep_sending, range(clients)))
        return next(turns) / (time.monotonic() - started)
