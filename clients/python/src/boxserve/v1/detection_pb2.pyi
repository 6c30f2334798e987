# mypy: disable-error-code="type-arg"
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PixelFormat(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PIXEL_FORMAT_UNSPECIFIED: _ClassVar[PixelFormat]
    PIXEL_FORMAT_RGB: _ClassVar[PixelFormat]
    PIXEL_FORMAT_BGR: _ClassVar[PixelFormat]
    PIXEL_FORMAT_RGBA: _ClassVar[PixelFormat]
    PIXEL_FORMAT_BGRA: _ClassVar[PixelFormat]
    PIXEL_FORMAT_GRAY: _ClassVar[PixelFormat]

class ModelState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MODEL_STATE_UNSPECIFIED: _ClassVar[ModelState]
    MODEL_STATE_LOADING: _ClassVar[ModelState]
    MODEL_STATE_READY: _ClassVar[ModelState]
    MODEL_STATE_FAILED: _ClassVar[ModelState]

class DeviceState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DEVICE_STATE_UNSPECIFIED: _ClassVar[DeviceState]
    DEVICE_STATE_READY: _ClassVar[DeviceState]
    DEVICE_STATE_SKIPPED: _ClassVar[DeviceState]
    DEVICE_STATE_LOST: _ClassVar[DeviceState]
PIXEL_FORMAT_UNSPECIFIED: PixelFormat
PIXEL_FORMAT_RGB: PixelFormat
PIXEL_FORMAT_BGR: PixelFormat
PIXEL_FORMAT_RGBA: PixelFormat
PIXEL_FORMAT_BGRA: PixelFormat
PIXEL_FORMAT_GRAY: PixelFormat
MODEL_STATE_UNSPECIFIED: ModelState
MODEL_STATE_LOADING: ModelState
MODEL_STATE_READY: ModelState
MODEL_STATE_FAILED: ModelState
DEVICE_STATE_UNSPECIFIED: DeviceState
DEVICE_STATE_READY: DeviceState
DEVICE_STATE_SKIPPED: DeviceState
DEVICE_STATE_LOST: DeviceState

class DetectRequest(_message.Message):
    __slots__ = ("model", "encoded_image", "raw_image", "min_score", "nms_iou", "max_detections", "labels", "with_masks", "request_id", "tiling", "input_size", "class_ids", "label_min_scores", "agnostic_nms")
    class LabelMinScoresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ENCODED_IMAGE_FIELD_NUMBER: _ClassVar[int]
    RAW_IMAGE_FIELD_NUMBER: _ClassVar[int]
    MIN_SCORE_FIELD_NUMBER: _ClassVar[int]
    NMS_IOU_FIELD_NUMBER: _ClassVar[int]
    MAX_DETECTIONS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    WITH_MASKS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    TILING_FIELD_NUMBER: _ClassVar[int]
    INPUT_SIZE_FIELD_NUMBER: _ClassVar[int]
    CLASS_IDS_FIELD_NUMBER: _ClassVar[int]
    LABEL_MIN_SCORES_FIELD_NUMBER: _ClassVar[int]
    AGNOSTIC_NMS_FIELD_NUMBER: _ClassVar[int]
    model: str
    encoded_image: bytes
    raw_image: RawImage
    min_score: float
    nms_iou: float
    max_detections: int
    labels: _containers.RepeatedScalarFieldContainer[str]
    with_masks: bool
    request_id: str
    tiling: Tiling
    input_size: int
    class_ids: _containers.RepeatedScalarFieldContainer[int]
    label_min_scores: _containers.ScalarMap[str, float]
    agnostic_nms: bool
    def __init__(self, model: _Optional[str] = ..., encoded_image: _Optional[bytes] = ..., raw_image: _Optional[_Union[RawImage, _Mapping]] = ..., min_score: _Optional[float] = ..., nms_iou: _Optional[float] = ..., max_detections: _Optional[int] = ..., labels: _Optional[_Iterable[str]] = ..., with_masks: _Optional[bool] = ..., request_id: _Optional[str] = ..., tiling: _Optional[_Union[Tiling, _Mapping]] = ..., input_size: _Optional[int] = ..., class_ids: _Optional[_Iterable[int]] = ..., label_min_scores: _Optional[_Mapping[str, float]] = ..., agnostic_nms: _Optional[bool] = ...) -> None: ...

class Tiling(_message.Message):
    __slots__ = ("tile_size", "overlap")
    TILE_SIZE_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_FIELD_NUMBER: _ClassVar[int]
    tile_size: int
    overlap: float
    def __init__(self, tile_size: _Optional[int] = ..., overlap: _Optional[float] = ...) -> None: ...

class RawImage(_message.Message):
    __slots__ = ("pixels", "width", "height", "format")
    PIXELS_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    pixels: bytes
    width: int
    height: int
    format: PixelFormat
    def __init__(self, pixels: _Optional[bytes] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., format: _Optional[_Union[PixelFormat, str]] = ...) -> None: ...

class DetectResponse(_message.Message):
    __slots__ = ("detections", "image_width", "image_height", "model", "request_id", "execution", "truncated", "model_digest")
    DETECTIONS_FIELD_NUMBER: _ClassVar[int]
    IMAGE_WIDTH_FIELD_NUMBER: _ClassVar[int]
    IMAGE_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    MODEL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    detections: _containers.RepeatedCompositeFieldContainer[Detection]
    image_width: int
    image_height: int
    model: str
    request_id: str
    execution: Execution
    truncated: bool
    model_digest: str
    def __init__(self, detections: _Optional[_Iterable[_Union[Detection, _Mapping]]] = ..., image_width: _Optional[int] = ..., image_height: _Optional[int] = ..., model: _Optional[str] = ..., request_id: _Optional[str] = ..., execution: _Optional[_Union[Execution, _Mapping]] = ..., truncated: _Optional[bool] = ..., model_digest: _Optional[str] = ...) -> None: ...

class Detection(_message.Message):
    __slots__ = ("box", "score", "class_id", "label", "keypoints", "mask", "oriented_box", "track_id")
    BOX_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    CLASS_ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    KEYPOINTS_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    ORIENTED_BOX_FIELD_NUMBER: _ClassVar[int]
    TRACK_ID_FIELD_NUMBER: _ClassVar[int]
    box: Box
    score: float
    class_id: int
    label: str
    keypoints: _containers.RepeatedCompositeFieldContainer[Keypoint]
    mask: Mask
    oriented_box: OrientedBox
    track_id: int
    def __init__(self, box: _Optional[_Union[Box, _Mapping]] = ..., score: _Optional[float] = ..., class_id: _Optional[int] = ..., label: _Optional[str] = ..., keypoints: _Optional[_Iterable[_Union[Keypoint, _Mapping]]] = ..., mask: _Optional[_Union[Mask, _Mapping]] = ..., oriented_box: _Optional[_Union[OrientedBox, _Mapping]] = ..., track_id: _Optional[int] = ...) -> None: ...

class Box(_message.Message):
    __slots__ = ("x1", "y1", "x2", "y2")
    X1_FIELD_NUMBER: _ClassVar[int]
    Y1_FIELD_NUMBER: _ClassVar[int]
    X2_FIELD_NUMBER: _ClassVar[int]
    Y2_FIELD_NUMBER: _ClassVar[int]
    x1: float
    y1: float
    x2: float
    y2: float
    def __init__(self, x1: _Optional[float] = ..., y1: _Optional[float] = ..., x2: _Optional[float] = ..., y2: _Optional[float] = ...) -> None: ...

class OrientedBox(_message.Message):
    __slots__ = ("center_x", "center_y", "width", "height", "angle")
    CENTER_X_FIELD_NUMBER: _ClassVar[int]
    CENTER_Y_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    ANGLE_FIELD_NUMBER: _ClassVar[int]
    center_x: float
    center_y: float
    width: float
    height: float
    angle: float
    def __init__(self, center_x: _Optional[float] = ..., center_y: _Optional[float] = ..., width: _Optional[float] = ..., height: _Optional[float] = ..., angle: _Optional[float] = ...) -> None: ...

class Keypoint(_message.Message):
    __slots__ = ("x", "y", "score")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    x: float
    y: float
    score: float
    def __init__(self, x: _Optional[float] = ..., y: _Optional[float] = ..., score: _Optional[float] = ...) -> None: ...

class Mask(_message.Message):
    __slots__ = ("x", "y", "width", "height", "runs")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    x: int
    y: int
    width: int
    height: int
    runs: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, x: _Optional[int] = ..., y: _Optional[int] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., runs: _Optional[_Iterable[int]] = ...) -> None: ...

class Execution(_message.Message):
    __slots__ = ("device", "precision", "batch_size", "fallbacks", "times", "tile_count")
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    FALLBACKS_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    TILE_COUNT_FIELD_NUMBER: _ClassVar[int]
    device: str
    precision: str
    batch_size: int
    fallbacks: _containers.RepeatedCompositeFieldContainer[Fallback]
    times: StageTimes
    tile_count: int
    def __init__(self, device: _Optional[str] = ..., precision: _Optional[str] = ..., batch_size: _Optional[int] = ..., fallbacks: _Optional[_Iterable[_Union[Fallback, _Mapping]]] = ..., times: _Optional[_Union[StageTimes, _Mapping]] = ..., tile_count: _Optional[int] = ...) -> None: ...

class StageTimes(_message.Message):
    __slots__ = ("decode_ms", "queue_ms", "preprocess_ms", "inference_ms", "postprocess_ms", "total_ms")
    DECODE_MS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_MS_FIELD_NUMBER: _ClassVar[int]
    PREPROCESS_MS_FIELD_NUMBER: _ClassVar[int]
    INFERENCE_MS_FIELD_NUMBER: _ClassVar[int]
    POSTPROCESS_MS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_MS_FIELD_NUMBER: _ClassVar[int]
    decode_ms: float
    queue_ms: float
    preprocess_ms: float
    inference_ms: float
    postprocess_ms: float
    total_ms: float
    def __init__(self, decode_ms: _Optional[float] = ..., queue_ms: _Optional[float] = ..., preprocess_ms: _Optional[float] = ..., inference_ms: _Optional[float] = ..., postprocess_ms: _Optional[float] = ..., total_ms: _Optional[float] = ...) -> None: ...

class Fallback(_message.Message):
    __slots__ = ("kind", "device", "subject", "reason")
    KIND_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    kind: str
    device: str
    subject: str
    reason: str
    def __init__(self, kind: _Optional[str] = ..., device: _Optional[str] = ..., subject: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class DetectStreamRequest(_message.Message):
    __slots__ = ("request",)
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    request: DetectRequest
    def __init__(self, request: _Optional[_Union[DetectRequest, _Mapping]] = ...) -> None: ...

class DetectStreamResponse(_message.Message):
    __slots__ = ("response", "status")
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    response: DetectResponse
    status: Status
    def __init__(self, response: _Optional[_Union[DetectResponse, _Mapping]] = ..., status: _Optional[_Union[Status, _Mapping]] = ...) -> None: ...

class TrackRequest(_message.Message):
    __slots__ = ("request", "timestamp", "settings")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    request: DetectRequest
    timestamp: float
    settings: TrackSettings
    def __init__(self, request: _Optional[_Union[DetectRequest, _Mapping]] = ..., timestamp: _Optional[float] = ..., settings: _Optional[_Union[TrackSettings, _Mapping]] = ...) -> None: ...

class TrackSettings(_message.Message):
    __slots__ = ("live", "first_track_id", "max_missed_seconds")
    LIVE_FIELD_NUMBER: _ClassVar[int]
    FIRST_TRACK_ID_FIELD_NUMBER: _ClassVar[int]
    MAX_MISSED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    live: bool
    first_track_id: int
    max_missed_seconds: float
    def __init__(self, live: _Optional[bool] = ..., first_track_id: _Optional[int] = ..., max_missed_seconds: _Optional[float] = ...) -> None: ...

class TrackResponse(_message.Message):
    __slots__ = ("response", "status", "skipped", "untracked", "missed")
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    UNTRACKED_FIELD_NUMBER: _ClassVar[int]
    MISSED_FIELD_NUMBER: _ClassVar[int]
    response: DetectResponse
    status: Status
    skipped: SkippedFrame
    untracked: _containers.RepeatedCompositeFieldContainer[Detection]
    missed: _containers.RepeatedCompositeFieldContainer[Detection]
    def __init__(self, response: _Optional[_Union[DetectResponse, _Mapping]] = ..., status: _Optional[_Union[Status, _Mapping]] = ..., skipped: _Optional[_Union[SkippedFrame, _Mapping]] = ..., untracked: _Optional[_Iterable[_Union[Detection, _Mapping]]] = ..., missed: _Optional[_Iterable[_Union[Detection, _Mapping]]] = ...) -> None: ...

class SkippedFrame(_message.Message):
    __slots__ = ("request_id",)
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    def __init__(self, request_id: _Optional[str] = ...) -> None: ...

class Status(_message.Message):
    __slots__ = ("code", "message", "request_id", "retry_after_ms")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    request_id: str
    retry_after_ms: int
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., request_id: _Optional[str] = ..., retry_after_ms: _Optional[int] = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[Model]
    def __init__(self, models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ...) -> None: ...

class GetModelRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class GetModelResponse(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: Model
    def __init__(self, model: _Optional[_Union[Model, _Mapping]] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "state", "error", "family", "variant", "labels", "input_width", "input_height", "dynamic_size", "min_score", "nms_iou", "max_detections", "keypoint_count", "has_masks", "replicas", "fallbacks", "is_default", "generation", "lowest_min_score", "unloaded", "memory_bytes", "stalled_runs", "stuck_runs", "has_oriented_boxes", "model_digest", "input_size_step", "label_min_scores")
    class LabelMinScoresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    FAMILY_FIELD_NUMBER: _ClassVar[int]
    VARIANT_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    INPUT_WIDTH_FIELD_NUMBER: _ClassVar[int]
    INPUT_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    DYNAMIC_SIZE_FIELD_NUMBER: _ClassVar[int]
    MIN_SCORE_FIELD_NUMBER: _ClassVar[int]
    NMS_IOU_FIELD_NUMBER: _ClassVar[int]
    MAX_DETECTIONS_FIELD_NUMBER: _ClassVar[int]
    KEYPOINT_COUNT_FIELD_NUMBER: _ClassVar[int]
    HAS_MASKS_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    FALLBACKS_FIELD_NUMBER: _ClassVar[int]
    IS_DEFAULT_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    LOWEST_MIN_SCORE_FIELD_NUMBER: _ClassVar[int]
    UNLOADED_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    STALLED_RUNS_FIELD_NUMBER: _ClassVar[int]
    STUCK_RUNS_FIELD_NUMBER: _ClassVar[int]
    HAS_ORIENTED_BOXES_FIELD_NUMBER: _ClassVar[int]
    MODEL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    INPUT_SIZE_STEP_FIELD_NUMBER: _ClassVar[int]
    LABEL_MIN_SCORES_FIELD_NUMBER: _ClassVar[int]
    name: str
    state: ModelState
    error: str
    family: str
    variant: str
    labels: _containers.RepeatedScalarFieldContainer[str]
    input_width: int
    input_height: int
    dynamic_size: bool
    min_score: float
    nms_iou: float
    max_detections: int
    keypoint_count: int
    has_masks: bool
    replicas: _containers.RepeatedCompositeFieldContainer[Replica]
    fallbacks: _containers.RepeatedCompositeFieldContainer[Fallback]
    is_default: bool
    generation: int
    lowest_min_score: float
    unloaded: bool
    memory_bytes: int
    stalled_runs: int
    stuck_runs: int
    has_oriented_boxes: bool
    model_digest: str
    input_size_step: int
    label_min_scores: _containers.ScalarMap[str, float]
    def __init__(self, name: _Optional[str] = ..., state: _Optional[_Union[ModelState, str]] = ..., error: _Optional[str] = ..., family: _Optional[str] = ..., variant: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ..., input_width: _Optional[int] = ..., input_height: _Optional[int] = ..., dynamic_size: _Optional[bool] = ..., min_score: _Optional[float] = ..., nms_iou: _Optional[float] = ..., max_detections: _Optional[int] = ..., keypoint_count: _Optional[int] = ..., has_masks: _Optional[bool] = ..., replicas: _Optional[_Iterable[_Union[Replica, _Mapping]]] = ..., fallbacks: _Optional[_Iterable[_Union[Fallback, _Mapping]]] = ..., is_default: _Optional[bool] = ..., generation: _Optional[int] = ..., lowest_min_score: _Optional[float] = ..., unloaded: _Optional[bool] = ..., memory_bytes: _Optional[int] = ..., stalled_runs: _Optional[int] = ..., stuck_runs: _Optional[int] = ..., has_oriented_boxes: _Optional[bool] = ..., model_digest: _Optional[str] = ..., input_size_step: _Optional[int] = ..., label_min_scores: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Replica(_message.Message):
    __slots__ = ("device", "precision", "max_batch")
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    MAX_BATCH_FIELD_NUMBER: _ClassVar[int]
    device: str
    precision: str
    max_batch: int
    def __init__(self, device: _Optional[str] = ..., precision: _Optional[str] = ..., max_batch: _Optional[int] = ...) -> None: ...

class ListDevicesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListDevicesResponse(_message.Message):
    __slots__ = ("devices",)
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[Device]
    def __init__(self, devices: _Optional[_Iterable[_Union[Device, _Mapping]]] = ...) -> None: ...

class Device(_message.Message):
    __slots__ = ("name", "description", "state", "reason", "compute_capability", "memory_bytes", "precisions", "operators")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_CAPABILITY_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    PRECISIONS_FIELD_NUMBER: _ClassVar[int]
    OPERATORS_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    state: DeviceState
    reason: str
    compute_capability: str
    memory_bytes: int
    precisions: _containers.RepeatedScalarFieldContainer[str]
    operators: _containers.RepeatedCompositeFieldContainer[OperatorPlacement]
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., state: _Optional[_Union[DeviceState, str]] = ..., reason: _Optional[str] = ..., compute_capability: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., precisions: _Optional[_Iterable[str]] = ..., operators: _Optional[_Iterable[_Union[OperatorPlacement, _Mapping]]] = ...) -> None: ...

class OperatorPlacement(_message.Message):
    __slots__ = ("name", "on_device", "reason")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ON_DEVICE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    name: str
    on_device: bool
    reason: str
    def __init__(self, name: _Optional[str] = ..., on_device: _Optional[bool] = ..., reason: _Optional[str] = ...) -> None: ...
