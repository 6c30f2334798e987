"""Plain copies of the API's descriptive messages. detection.proto documents each field."""

from __future__ import annotations

import dataclasses
import functools
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Fallback:
    """One step that the server took so that a device could not fail a request."""

    kind: str = ""
    device: str = ""
    subject: str = ""
    reason: str = ""


@dataclass(frozen=True)
class StageTimes:
    """Milliseconds spent in each stage on the server."""

    decode_ms: float = 0.0
    queue_ms: float = 0.0
    preprocess_ms: float = 0.0
    inference_ms: float = 0.0
    postprocess_ms: float = 0.0
    total_ms: float = 0.0


@dataclass(frozen=True)
class Execution:
    """How a request was run."""

    device: str = ""
    precision: str = ""
    batch_size: int = 0
    fallbacks: list[Fallback] = field(default_factory=list)
    times: StageTimes = StageTimes()
    tile_count: int = 0


@dataclass(frozen=True)
class Replica:
    """A copy of a model on one device."""

    device: str = ""
    precision: str = ""
    max_batch: int = 0


@dataclass(frozen=True)
class Model:
    """A model and how it is served. `state` is "LOADING", "READY" or "FAILED"."""

    name: str = ""
    state: str = "UNSPECIFIED"
    error: str = ""
    family: str = ""
    variant: str = ""
    labels: list[str] = field(default_factory=list)
    input_width: int = 0
    input_height: int = 0
    dynamic_size: bool = False
    min_score: float = 0.0
    nms_iou: float | None = None
    max_detections: int = 0
    keypoint_count: int = 0
    has_masks: bool = False
    replicas: list[Replica] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    is_default: bool = False
    generation: int = 0
    lowest_min_score: float = 0.0
    unloaded: bool = False
    memory_bytes: int = 0
    stalled_runs: int = 0
    stuck_runs: int = 0
    has_oriented_boxes: bool = False
    model_digest: str = ""
    input_size_step: int = 0
    label_min_scores: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class OperatorPlacement:
    """Where one built-in operator runs."""

    name: str = ""
    on_device: bool = False
    reason: str = ""


@dataclass(frozen=True)
class Device:
    """A processor that models can run on. `state` is "READY", "SKIPPED" or "LOST"."""

    name: str = ""
    description: str = ""
    state: str = "UNSPECIFIED"
    reason: str = ""
    compute_capability: str = ""
    memory_bytes: int = 0
    precisions: list[str] = field(default_factory=list)
    operators: list[OperatorPlacement] = field(default_factory=list)


def from_json(record: Callable[..., _Record], message: dict[str, Any]) -> _Record:
    """Reads a message in protobuf's JSON mapping. Fields that a newer server adds are skipped."""
    values = {
        name: _read(kind, message[key]) for name, key, kind in _fields(record) if key in message
    }
    if "state" in values:
        values["state"] = values["state"].rpartition("_STATE_")[2]
    return record(**values)


@functools.cache
def _fields(record: Any) -> list[tuple[str, str, Any]]:
    return [
        (name, name[0] + name.title().replace("_", "")[1:], kind)
        for name, kind in typing.get_type_hints(record).items()
    ]


def _read(kind: Any, value: Any) -> Any:
    if arguments := typing.get_args(kind):
        if typing.get_origin(kind) is list:
            return [_read(arguments[0], item) for item in value]
        if typing.get_origin(kind) is dict:
            return {key: _read(arguments[1], item) for key, item in value.items()}
        return _read(arguments[0], value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return from_json(kind, value)
    return kind(value)  # JSON holds 64-bit integers as text, and whole floats as integers.
