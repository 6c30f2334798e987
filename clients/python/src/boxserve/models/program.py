"""YOLO programs saved by torch.export, which is all that recent PyTorch releases can write."""

import json
from pathlib import Path
from typing import Any

import torch
import torchvision  # noqa: F401  (registers torchvision::nms)

from boxserve.models.archive import Export
from boxserve.models.compare import as_list, compare, probe
from boxserve.models.errors import ExportError
from boxserve.models.program_archive import vetted_copy


class _Head(torch.nn.Module):
    """Keeps the detections, and the mask prototypes if there are any.

    Outside its own exporter, an Ultralytics model returns its raw feature maps as well.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: torch.Tensor) -> Any:
        output = self.network(images)
        while isinstance(output, (tuple, list)):
            if len(output) == 2 and all(map(torch.is_tensor, output)):
                return tuple(output)
            output = output[0]
        return output


def _example(program: Any) -> torch.Tensor:
    """An input of the shape that the program was exported with; a free batch is one."""
    names = program.graph_signature.user_inputs
    inputs = [node.meta["val"] for node in program.graph.nodes if node.name in names]
    if len(names) != 1 or getattr(inputs[0], "ndim", 0) != 4 or inputs[0].shape[1] != 3:
        raise ExportError("it must take one argument, images of [batch, 3, height, width]")
    batch, _, *sides = inputs[0].shape
    height, width = (side if isinstance(side, int) else side.node.hint for side in sides)
    return probe(batch if isinstance(batch, int) else 1, height, width).to(inputs[0].dtype)


def _traceable(program: Any) -> Any:
    """The program without its checks, which return nothing and so cannot be traced."""
    network = program.module(check_guards=False)
    network._forward_pre_hooks.clear()
    for node in list(network.graph.nodes):
        if str(node.target).startswith(("aten._assert", "aten.sym_constrain")):
            network.graph.erase_node(node)
    network.recompile()
    return network


def _refuse_unless_yolo(outputs: list[Any]) -> None:
    ranks = [getattr(output, "ndim", None) for output in outputs]
    if ranks not in ([3], [3, 4]):
        found = [list(x.shape) if torch.is_tensor(x) else type(x).__name__ for x in outputs]
        raise ExportError(
            f"it returns {found}, but only a YOLO's decoded detections are taken from a .pt2. "
            "Call eval() on the model before torch.export.export"
        )


def convert(path: Path, *, labels: list[str] | None, trust: bool) -> Export:
    extra_files = {"config.txt": ""}
    program = torch.export.load(vetted_copy(path, trust), extra_files=extra_files)
    example = _example(program)
    original = _Head(program.module(check_guards=False))
    with torch.no_grad():
        _refuse_unless_yolo(as_list(original(example)))
        module = torch.jit.trace(_Head(_traceable(program)), example, check_trace=False)
    # A program refuses eval(), and its graph has its mode baked in anyway.
    module.eval()

    batch, _, height, width = example.shape
    config = {"names": {}, **json.loads(extra_files["config.txt"] or "{}")}
    config |= {"batch": batch, "imgsz": [height, width], "args": {"dynamic": False}}
    if labels:
        config["names"] = dict(enumerate(labels))

    def network(model: Any) -> Any:
        # Mirrored, so that a value which the trace took from the example would show.
        return lambda images: as_list(model(images.flip(3).to(example.dtype)))

    return Export(
        module,
        {"config.txt": json.dumps(config)},
        lambda exported: compare(network(original), network(exported), [(batch, height, width)]),
    )
