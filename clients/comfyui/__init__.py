"""ComfyUI nodes that detect through a boxserve server, and a cure for torchvision's crash."""

import logging

from . import settings
from .bundled import boxserve
from .nodes import Detect, DetectorProvider


def _cure_torchvision() -> None:
    """Nothing that goes wrong here may keep the nodes from loading."""
    try:
        chosen = settings.read("torchvision", fallback="BOXSERVE_TORCHVISION_FALLBACK")
        if settings.is_on(chosen, "fallback"):
            boxserve.add_torchvision_fallback()
    except Exception as error:
        logging.getLogger("boxserve").warning("boxserve: torchvision is left as it is: %s", error)


_cure_torchvision()

# Saved workflows hold these keys, so they never change.
NODE_CLASS_MAPPINGS = {
    "BoxserveDetectorProvider": DetectorProvider,
    "BoxserveDetect": Detect,
}
NODE_DISPLAY_NAME_MAPPINGS = {
    "BoxserveDetectorProvider": "Detector Provider (boxserve)",
    "BoxserveDetect": "Detect (boxserve)",
}

__all__ = ["NODE_CLASS_MAPPINGS", "NODE_DISPLAY_NAME_MAPPINGS"]
