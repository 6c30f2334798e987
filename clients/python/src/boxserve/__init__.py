"""The client of boxserve, a server for face and object detectors.

found = boxserve.Client("127.0.0.1:50051").detect("street.jpg", model="yolo11n")
"""

# Imports within the package are relative, because the ComfyUI nodes carry it as a subpackage.
from ._async_client import AsyncClient
from ._client import Client
from ._detection import Detection, Mask, OrientedBox
from ._errors import Error
from ._frames import Frame
from ._images import ImageLike
from ._records import Device, Execution, Fallback, Model, OperatorPlacement, Replica, StageTimes
from ._results import Detections
from ._torchvision_fallback import add_torchvision_fallback
from ._tracks import Tracks
from ._transport import DetectOptions, Tiling, Tls

__version__ = "0.2.0"

__all__ = [
    "AsyncClient",
    "Client",
    "DetectOptions",
    "Detection",
    "Detections",
    "Device",
    "Error",
    "Execution",
    "Fallback",
    "Frame",
    "ImageLike",
    "Mask",
    "Model",
    "OperatorPlacement",
    "OrientedBox",
    "Replica",
    "StageTimes",
    "Tiling",
    "Tls",
    "Tracks",
    "add_torchvision_fallback",
]
