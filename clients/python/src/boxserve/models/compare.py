"""Compares an export with its original by value, before any threshold."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.nn import functional

from boxserve.models.errors import ExportError

# Folding batch norms into convolutions changes results by about a hundredth of this.
TOLERANCE = 1e-3

# Maps images to outputs whose second axis is the channel.
Network = Callable[[torch.Tensor], Sequence[torch.Tensor]]


def as_list(output: Any) -> list[Any]:
    """What a network returned, whether that is one value or a tuple."""
    return list(output) if isinstance(output, tuple) else [output]


def probe(batch: int, height: int, width: int) -> torch.Tensor:
    """Seeded images in 0..1, each different, with both coarse and fine detail."""
    random = torch.Generator().manual_seed(height * width + batch)
    coarse = functional.interpolate(torch.rand(batch, 3, 9, 9, generator=random), (height, width))
    return 0.9 * coarse + 0.1 * torch.rand(batch, 3, height, width, generator=random)


def _difference(expected: torch.Tensor, actual: torch.Tensor) -> float:
    # Each channel is held to its own range: beside boxes of 640 pixels any score would pass.
    expected, actual = (x.float().transpose(0, 1).flatten(1) for x in (expected, actual))
    ranges = expected.abs().amax(1).clamp(min=1e-4)
    return float(((actual - expected).abs().amax(1) / ranges).max())


def compare(original: Network, exported: Network, shapes: Iterable[tuple[int, int, int]]) -> float:
    """Returns the largest relative difference over inputs of these (batch, height, width)."""
    worst = 0.0
    for batch, height, width in shapes:
        where = f"on {batch} image(s) of {width} x {height}"
        images = probe(batch, height, width)
        expected = original(images)
        if not all(output.numel() and output.isfinite().all() for output in expected):
            raise ExportError(f"it gives nothing or NaN {where}, so its weights are damaged")
        try:
            actual = exported(images)
        except (RuntimeError, torch.jit.Error) as error:
            cause = str(error).strip().splitlines()[-1]
            raise ExportError(f"its export fails {where}, where it does not: {cause}") from error
        wanted, got = ([list(output.shape) for output in side] for side in (expected, actual))
        if wanted != got:
            raise ExportError(f"its export gives shapes {got} {where}, but it gives {wanted}")
        for difference in map(_difference, expected, actual):
            if not difference <= TOLERANCE:
                raise ExportError(
                    f"its export differs from it by {difference:.2g} of the output's range "
                    f"{where}; at most {TOLERANCE} is allowed"
                )
            worst = max(worst, difference)
    return worst
