"""Cures "Could not run 'torchvision::nms' with arguments from the 'CUDA' backend" in place."""

from __future__ import annotations

import functools
import logging
from typing import Any

_OPERATORS = ("nms", "roi_align", "_roi_align_backward")
# A kernel under either of these serves every device.
_FOR_ANY_DEVICE = ("CompositeExplicitAutograd", "CompositeImplicitAutograd")

_log = logging.getLogger("boxserve")


@functools.cache
def _library() -> Any:
    """Kept for good, since its kernels go when it does."""
    import torch

    return torch.library.Library("torchvision", "IMPL")  # type: ignore[no-untyped-call]


def _run_on_cpu(operator: Any, *arguments: Any) -> Any:
    import torch

    def moved(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        # The CPU's kernels lack some 16-bit types, in which a box's area would overflow anyway.
        return value.cpu().float() if value.element_size() == 2 else value.cpu()

    result = operator(*map(moved, arguments))
    first = arguments[0]
    return result.to(first.device, first.dtype if result.is_floating_point() else result.dtype)


def _dispatch_keys() -> list[str]:
    import torch

    found = {
        "MPS": torch.backends.mps.is_available(),
        "XPU": hasattr(torch, "xpu") and torch.xpu.is_available(),
    }
    # Asking whether CUDA is there would start its driver. DirectML and NPUs are PrivateUse1.
    renamed = torch._C._get_privateuse1_backend_name() != "privateuseone"
    found["PrivateUse1"] = renamed or hasattr(torch, "privateuseone")
    return ["CUDA", *(key for key, is_there in found.items() if is_there)]


def add_torchvision_fallback() -> list[str]:
    """Has torchvision's nms and roi_align run on the CPU for each device that lacks their kernel.

    Results return to the device. No kernel that exists is replaced, and no server is needed.
    Returns what was added, such as ["nms on CUDA"], and logs that as one line.
    """
    import torch
    import torchvision  # noqa: F401  # It defines the operators.

    def has_kernel(name: str, *keys: str) -> bool:
        has = torch._C._dispatch_has_kernel_for_dispatch_key
        return any(has(f"torchvision::{name}", key) for key in keys)

    added = []
    for name in _OPERATORS:
        if not hasattr(torch.ops.torchvision, name) or not has_kernel(name, "CPU"):
            continue
        operator = getattr(torch.ops.torchvision, name).default
        for key in _dispatch_keys():
            if has_kernel(name, key, *_FOR_ANY_DEVICE):
                continue
            _library().impl(name, functools.partial(_run_on_cpu, operator), key)
            if not name.startswith("_"):
                added.append(f"{name} on {key}")
    if added:
        _log.warning("boxserve: torchvision lacks %s, so the CPU will do that.", ", ".join(added))
    return added
