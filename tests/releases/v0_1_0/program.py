"""A user's program for release 0.1.0's client. Given an address and an image, it prints JSON."""

import asyncio
import dataclasses
import json
import sys
from pathlib import Path

import grpc
import numpy as np
from PIL import Image

import boxserve
from boxserve.v1 import detection_pb2, detection_pb2_grpc

address, path = sys.argv[1], Path(sys.argv[2])
pixels = (np.arange(96 * 128 * 3) ** 2 // 977 % 251).astype(np.uint8).reshape(96, 128, 3)
few = {"max_detections": 3}


def rows(found):
    if isinstance(found, boxserve.Error):
        return {"code": found.code, "retry_after": found.retry_after, "said": bool(found.message)}
    return [
        {"box": box, "score": score, "class_id": class_id, "label": label, "keypoints": keypoints}
        for box, score, class_id, label, keypoints, _ in found
    ]


def results(client):
    found = client.detect(path, model="shapes", with_masks=True, request_id="mine", **few)
    first = next(iter(found))
    canvas = np.zeros((found.image_height, found.image_width), bool)
    first.mask.add_to(canvas)
    arrays = [found.boxes, found.scores, found.class_ids, found.keypoints, found.masks]
    return {
        "rows": rows(found),
        "about": [found.model, found.request_id, found.image_width, found.image_height],
        "arrays": [[list(array.shape), str(array.dtype)] for array in arrays],
        "labels": found.labels,
        "mask_shares": found.masks.mean((1, 2)).tolist(),
        "masks_agree": bool(canvas.sum() == first.mask.window().sum() == found.masks[0].sum()),
        "selected": rows(found[found.scores >= found.scores[1]]),
        "drawn": list(found.draw().size),
        "crops": [len(found.crops(margin=0.2)), len(found.crop_regions(0.2))],
        "execution": [found.execution.device, found.execution.precision],
        "timed": found.execution.times.total_ms > 0,
    }


def errors(client):
    try:
        client.detect(path, model="absent", request_id="mine")
    except boxserve.Error as error:
        return [rows(error), error.request_id, str(error).startswith("NOT_FOUND: ")]


async def with_asyncio():
    async def camera():
        yield pixels
        yield b"not an image"

    async with boxserve.AsyncClient(address, timeout=100) as client:
        return {
            "detect": rows(await client.detect(path, timeout=100, **few)),
            "many": [rows(each) for each in await client.detect_many([path, pixels], **few)],
            "stream": [rows(each) async for each in client.stream(camera(), **few)],
            "models": [model.name for model in await client.models()],
            "model": (await client.model("faces/small")).keypoint_count,
            "devices": [device.name for device in await client.devices()],
        }


def with_the_raw_api():
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        request = detection_pb2.DetectRequest(encoded_image=path.read_bytes(), **few)
        reply = detection_pb2_grpc.DetectionServiceStub(channel).Detect(request, timeout=100)
    return [each.label for each in reply.detections]


with boxserve.Client([address], token=None, tls=False, timeout=100, retries=2) as client:
    kinds = [str(path), path.read_bytes(), pixels, Image.fromarray(pixels), pixels[:, :, 0]]
    options = {"min_score": 0.3, "nms_iou": 0.3, "labels": ["car", "dog"], **few}
    tiled = client.detect(path, tiling=boxserve.Tiling(160, 0.25), min_score=0.7)
    mixed = [path, b"not an image", pixels]
    report = {
        "package": boxserve.__file__,
        "images": [rows(client.detect(image, **few)) for image in kinds],
        "options": rows(client.detect(path, **options)),
        "keypoints": rows(client.detect(path, model="faces/small", **few)),
        "tiled": [tiled.execution.tile_count, rows(tiled)],
        "results": results(client),
        "many": list(
            map(rows, client.detect_many(mixed, concurrency=2, return_errors=True, **few))
        ),
        "stream": list(map(rows, client.stream(mixed, concurrency=2, **few))),
        "stream_of_an_absent_model": list(map(rows, client.stream([path], model="absent"))),
        "errors": errors(client),
        "models": {model.name: model.state for model in client.models()},
        "model": dataclasses.asdict(client.model()),
        "devices": [[device.name, device.state] for device in client.devices()],
        "asyncio": asyncio.run(with_asyncio()),
    }
if "://" not in address:
    assert with_the_raw_api() == [row["label"] for row in report["images"][0]]
print(json.dumps(report))
