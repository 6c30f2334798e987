"""The peers in process. Each maps a JPEG to rows of x1, y1, x2, y2, score and class."""

import functools
import json
import threading
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

MIN_SCORE = 0.25
NMS_IOU = 0.7
MAX_DETECTIONS = 300
OTHER_MIN_SCORE = 0.5
SIZE = 640
STRIDES = (8, 16, 32)
DETR_SIZE = (1066, 800)  # Of a photo of 640 x 480.

Detector = Callable[[bytes], np.ndarray]
# From a letterboxed BGR picture to each level's box and class logits, [channels, height, width].
Network = Callable[[np.ndarray], list[np.ndarray]]


def decode(jpeg: bytes) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)


def letterbox(image: np.ndarray) -> tuple[np.ndarray, float, tuple[int, int]]:
    """Returns the picture padded to the stride, its scale, and its left and top margins."""
    scale = SIZE / max(image.shape[:2])
    height, width = (round(side * scale) for side in image.shape[:2])
    if (height, width) != image.shape[:2]:
        image = cv2.resize(image, (width, height))
    rows, columns = -height % STRIDES[-1], -width % STRIDES[-1]
    top, left = rows // 2, columns // 2
    margins = top, rows - top, left, columns - left
    return (
        cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT, value=(114,) * 3),
        scale,
        (left, top),
    )


def _candidates(sides: np.ndarray, classes: np.ndarray, stride: int) -> np.ndarray:
    y, x = np.nonzero(classes.max(axis=0) > np.log(MIN_SCORE / (1 - MIN_SCORE)))
    logits = classes[:, y, x]
    distances = sides[:, y, x]
    if len(sides) > 4:
        weights = np.exp(distances.reshape(4, 16, len(x)))
        distances = np.arange(16, dtype=np.float32) @ weights / weights.sum(axis=1)
    centres = np.stack([x, y]) + 0.5
    corners = np.vstack([centres - distances[:2], centres + distances[2:]]) * stride
    return np.vstack([corners, 1 / (1 + np.exp(-logits.max(axis=0))), logits.argmax(axis=0)]).T


def _around_detr(network: Network) -> Detector:
    def detect(jpeg: bytes) -> np.ndarray:
        image = decode(jpeg)
        resized = Image.fromarray(image).resize(DETR_SIZE, Image.Resampling.BILINEAR)
        logits, boxes = network(np.asarray(resized))
        scores = np.exp(logits)[:, :-1] / np.exp(logits).sum(axis=1, keepdims=True)
        corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        rows = np.column_stack(
            [
                corners.clip(0, 1) * (image.shape[1::-1] * 2),
                scores.max(axis=1),
                scores.argmax(axis=1),
            ]
        )
        return rows[rows[:, 4] > OTHER_MIN_SCORE]

    return detect


def _around(network: Network, folder: Path) -> Detector:
    if (folder / "detr").exists():
        return _around_detr(network)

    def detect(jpeg: bytes) -> np.ndarray:
        image = decode(jpeg)
        padded, scale, margins = letterbox(image)
        maps = network(padded)
        rows = np.vstack([_candidates(*maps[2 * i : 2 * i + 2], s) for i, s in enumerate(STRIDES)])
        if len(maps[0]) > 4:  # YOLO26 needs no NMS.
            boxes = np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]])
            classes = rows[:, 5].astype(np.int32)
            rows = rows[list(cv2.dnn.NMSBoxesBatched(boxes, rows[:, 4], classes, 0, NMS_IOU))]
        rows = rows[np.argsort(-rows[:, 4])[:MAX_DETECTIONS]]
        rows[:, :4] = np.clip((rows[:, :4] - margins * 2) / scale, 0, image.shape[1::-1] * 2)
        return rows

    return detect


def _ncnn(folder: Path, threads: int) -> Detector:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    net.opt.use_vulkan_compute = False
    net.load_param(str(folder / "model.ncnn.param"))
    net.load_model(str(folder / "model.ncnn.bin"))

    def network(image: np.ndarray) -> list[np.ndarray]:
        pixels = ncnn.Mat.from_pixels(image, ncnn.Mat.PixelType.PIXEL_BGR2RGB, *image.shape[1::-1])
        pixels.substract_mean_normalize([], [1 / 255] * 3)
        with net.create_extractor() as extractor:
            extractor.input("in0", pixels)
            return [np.array(extractor.extract(f"out{i}")[1]) for i in range(2 * len(STRIDES))]

    return _around(network, folder)


def _openvino(
    folder: Path, threads: int, file: str = "model.onnx", hint: str = "LATENCY"
) -> Detector:
    import openvino as ov

    core = ov.Core()
    options = {
        "PERFORMANCE_HINT": hint,
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": threads > 1,  # Or all workers of a server would share the first core.
    }

    # Static shapes are its fastest, so each shape gets a model, which also converts the pixels.
    @functools.cache
    def compiled(height: int, width: int) -> ov.CompiledModel:
        model = core.read_model(folder / file)
        model.reshape([1, 3, height, width])
        steps = ov.preprocess.PrePostProcessor(model)
        steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
        steps.input().model().set_layout(ov.Layout("NCHW"))
        steps.input().preprocess().convert_element_type(ov.Type.f32).scale(255)
        return core.compile_model(steps.build(), "CPU", options)

    @functools.cache
    def request(_thread: int, height: int, width: int) -> ov.InferRequest:
        return compiled(height, width).create_infer_request()

    def network(image: np.ndarray) -> list[np.ndarray]:
        rgb = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)[None]
        results = request(threading.get_ident(), *image.shape[:2]).infer(
            rgb, share_inputs=True, share_outputs=True
        )
        return [result[0] for result in results.to_tuple()]

    return _around(network, folder)


def _onnxruntime(folder: Path, threads: int) -> Detector:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])

    def network(image: np.ndarray) -> list[np.ndarray]:
        planes = np.ascontiguousarray(image.transpose(2, 0, 1)[None, ::-1]) * np.float32(1 / 255)
        return [result[0] for result in session.run(None, {"image": planes})]

    return _around(network, folder)


def _torchscript(folder: Path, threads: int) -> Detector:
    import torch

    torch.set_num_threads(threads)
    module = torch.jit.load(folder / "model.pt").to(memory_format=torch.channels_last)
    frozen = torch.jit.freeze(module.eval())

    def network(image: np.ndarray) -> list[np.ndarray]:
        rgb = torch.from_numpy(cv2.cvtColor(image, cv2.COLOR_BGR2RGB))[None].permute(0, 3, 1, 2)
        # The optimiser would start again for every new shape.
        with torch.inference_mode(), torch.jit.optimized_execution(False):
            return [result[0].contiguous().numpy() for result in frozen(rgb / 255)]

    return _around(network, folder)


def _ultralytics(checkpoint: Path, threads: int) -> Detector:
    import torch
    from ultralytics import YOLO

    model = YOLO(checkpoint)
    options = {"conf": MIN_SCORE, "iou": NMS_IOU, "imgsz": SIZE, "device": "cpu", "verbose": False}
    model.predict(np.zeros((SIZE, SIZE, 3), np.uint8), **options)
    torch.set_num_threads(threads)  # Its first prediction leaves one core unused.
    return lambda jpeg: model.predict(decode(jpeg), **options)[0].boxes.data.numpy()


def _torchvision(weights: Path, threads: int) -> Detector:
    import torch
    from torchvision.models import get_model

    torch.set_num_threads(threads)
    model = get_model(weights.stem, weights=None, weights_backbone=None, num_classes=91)
    model.load_state_dict(torch.load(weights))
    model = model.eval().to(memory_format=torch.channels_last)

    def require_full_load(_module, _inputs, output) -> None:
        assert len(output[0][0]) == 1000, "these weights give fewer than 1,000 proposals"

    model.rpn.register_forward_hook(require_full_load)

    def detect(jpeg: bytes) -> np.ndarray:
        rgb = torch.from_numpy(cv2.cvtColor(decode(jpeg), cv2.COLOR_BGR2RGB)).permute(2, 0, 1)
        with torch.inference_mode():
            found = model([rgb / 255])[0]
        rows = torch.column_stack([found["boxes"], found["scores"], found["labels"]]).numpy()
        return rows[rows[:, 4] > OTHER_MIN_SCORE]

    return detect


ENGINES = {
    "ncnn": _ncnn,
    "OpenVINO": _openvino,
    "OpenVINO int8": functools.partial(_openvino, file="model.xml"),
    "OpenVINO int8, throughput mode": functools.partial(
        _openvino, file="model.xml", hint="THROUGHPUT"
    ),
    "ONNX Runtime": _onnxruntime,
    "TorchScript": _torchscript,
    "Ultralytics": _ultralytics,
    "torchvision": _torchvision,
}


def load(settings: str) -> Detector:
    """From JSON with an engine, a model, a number of threads, and photos to warm up on."""
    values = json.loads(settings)
    cv2.setNumThreads(1)  # Its pool would only compete with the engine's.
    detect = ENGINES[values["engine"]](Path(values["model"]), values["threads"])
    for photo in values["warm_up"]:
        detect(Path(photo).read_bytes())
    return detect
