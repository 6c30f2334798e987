"""Uses an installed client on both transports and prints what it got. test_wheel.py runs it."""

import asyncio
import importlib.util
import json
import sys
from importlib import metadata

import numpy as np

import boxserve

grpc_address, http_address, path = sys.argv[1:]
picture = np.load(path)
options = {"model": "segm/shapes", "with_masks": True, "max_detections": 10, "tiling": True}

results = [boxserve.Client(http_address).detect(picture, **options)]
needed_for_http = [name for name in ("grpc", "google.protobuf", "PIL") if name in sys.modules]


async def detect_with_asyncio(address):
    async with boxserve.AsyncClient(address) as client:
        streamed = [found async for found in client.stream([picture], **options)]
        return [await client.detect(picture, **options), *streamed]


codes = []
for address in (grpc_address, http_address):
    results += asyncio.run(detect_with_asyncio(address))
    with boxserve.Client(address) as client:
        results += client.detect_many([picture], **options)
        results += client.stream([picture], **options)
        codes += [client.model().state, client.devices()[-1].state]
        codes += [error.code for error in client.stream([picture], model="absent")]

found = results[0]
report = {
    "python": list(sys.version_info[:2]),
    "file": boxserve.__file__,
    "versions": {name: metadata.version(name) for name in ("boxserve", "protobuf", "grpcio")},
    "needed_for_http": needed_for_http,
    "codes": codes,
    "results": [[each.boxes.tolist(), int(each.masks.sum())] for each in results],
    "drawn": bool((np.asarray(found.draw()) != picture).any() and found._repr_jpeg_()),
    "crops": len(found.crops()),
}
if importlib.util.find_spec("supervision"):
    import supervision

    converted = found.to_supervision()
    supervision.LabelAnnotator().annotate(picture.copy(), converted)
    report["supervision"] = {
        "labels": converted["class_name"].tolist(),
        "area": int(converted.area.sum()),
        "none": len(found[:0].to_supervision()),
    }
    faces = boxserve.Client(http_address).detect(picture, model="bbox/faces")
    points = supervision.KeyPoints.from_detections(faces.to_supervision())
    report["keypoints"] = np.dstack([points.xy, points.keypoint_confidence]).tolist()
print(json.dumps(report))
