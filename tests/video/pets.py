"""PETS 2009 S2L1 and variations on it, scored by motmetrics beside Ultralytics' ByteTrack."""

import itertools
import math
from dataclasses import dataclass

import av
import motmetrics
import numpy as np

import boxserve
from tests.support.data import shared_data
from tests.support.models import ultralytics_export

FRAMES, RATE = 795, 10


def model(name="yolo11n"):
    return ultralytics_export(shared_data(f"models/{name}.pt"), dynamic=True)


@dataclass(frozen=True)
class Clip:
    """Every `step`th of the first `count` frames. With `pan`, through a window that swings."""

    step: int = 1
    pan: bool = False
    count: int = FRAMES

    @property
    def indexes(self):
        return range(0, self.count, self.step)

    def window(self, index):
        if not self.pan:
            return 0, 0, 768, 576
        x, y = round(64 + 64 * math.sin(index / 5)), round(48 + 24 * math.sin(index / 8))
        return x, y, x + 640, y + 480

    def frames(self):
        with av.open(str(shared_data("video/pets.avi"))) as container:
            decoded = itertools.islice(container.decode(video=0), 0, self.count, self.step)
            for index, frame in zip(self.indexes, decoded, strict=True):
                x1, y1, x2, y2 = self.window(index)
                yield frame.to_ndarray(format="rgb24")[y1:y2, x1:x2]

    def truth(self):
        """For each frame, ids and boxes. A person who is mostly out of the window is left out."""
        rows = np.loadtxt(shared_data("video/pets.gt.txt"), delimiter=",")
        for index in self.indexes:
            here = rows[rows[:, 0] == index + 1]
            ids, boxes = here[:, 1], np.hstack([here[:, 2:4], here[:, 2:4] + here[:, 4:6]])
            if self.pan:
                x1, y1, x2, y2 = self.window(index)
                clipped = np.clip(boxes - (x1, y1, x1, y1), 0, (x2 - x1, y2 - y1) * 2)
                kept = _areas(clipped) > _areas(boxes) / 2
                ids, boxes = ids[kept], clipped[kept]
            yield ids, boxes


def ours(client, source, **options):
    results = client.track(source, labels="person", **options)
    return [(found.track_ids, found.boxes) for found in results]


def bytetrack(client, clip):
    """On the server's own detections, down to the score that Ultralytics' `track` asks for."""
    results = client.stream(clip.frames(), labels="person", min_score=0.1)
    return bytetrack_on(results)


def bytetrack_on(results: list[boxserve.Detections]):
    from ultralytics.engine.results import Boxes
    from ultralytics.trackers import BYTETracker
    from ultralytics.utils import YAML, IterableSimpleNamespace
    from ultralytics.utils.checks import check_yaml

    tracker = BYTETracker(IterableSimpleNamespace(**YAML.load(check_yaml("bytetrack.yaml"))))
    tracks = []
    for found in results:
        rows = np.column_stack([found.boxes, found.scores, found.class_ids])
        rows = tracker.update(Boxes(rows, (found.image_height, found.image_width))).reshape(-1, 8)
        tracks.append((rows[:, 4], rows[:, :4]))
    return tracks


def score(truth, tracks):
    """MOTA and IDF1, with boxes matched at an IoU of 0.5."""
    events = motmetrics.MOTAccumulator(auto_id=True)
    for (true_ids, true_boxes), (ids, boxes) in zip(truth, tracks, strict=True):
        a, b = true_boxes[:, None], boxes[None]
        sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
        shared = sides.clip(0).prod(-1)
        iou = shared / (_areas(a) + _areas(b) - shared)
        events.update(true_ids.astype(int), ids.astype(int), np.where(iou >= 0.5, 1 - iou, np.nan))
    summary = motmetrics.metrics.create().compute(events, metrics=["mota", "idf1"])
    return float(summary.mota.iloc[0]), float(summary.idf1.iloc[0])


def _areas(boxes):
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)
