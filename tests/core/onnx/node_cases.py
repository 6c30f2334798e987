"""The onnx package's own tests of single operators, for the types and opsets that are served."""

import re
import warnings
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from tests.support.data import ROOT

OLDEST_OPSET, NEWEST_OPSET = 11, 22
TYPES = {
    getattr(TensorProto, name)
    for name in "FLOAT DOUBLE FLOAT16 BFLOAT16 UINT8 INT8 INT16 INT32 INT64 BOOL".split()  # noqa: SIM905
}


def documented_operators() -> list[str]:
    """Of ONNX's own domain."""
    section = (ROOT / "docs" / "onnx.md").read_text().split("## Operators")[1].split("\n## ")[0]
    rows = [
        line for line in section.splitlines() if line.startswith("|") and "microsoft" not in line
    ]
    return sorted(re.findall(r"`([A-Z]\w+)`", "".join(rows)))


@dataclass
class NodeCase:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    outputs: list[np.ndarray]
    rtol: float
    atol: float

    def with_constants(self, first: int) -> onnx.ModelProto:
        """The model with its inputs from `first` on as weights."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for name in list(self.inputs)[first:]:
            model.graph.initializer.append(numpy_helper.from_array(self.inputs[name], name))
        del model.graph.input[first:]
        return model


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def _is_valid_when_served(model) -> bool:
    """The package writes each test for the newest opset, though most hold for older ones too."""
    ports = [*model.graph.input, *model.graph.output]
    if any(port.type.tensor_type.elem_type not in TYPES for port in ports):
        return False
    # The checker reads no attribute's text, and this reduction came with opset 29.
    if any(one.name == "reduction" and one.s == b"mean" for one in model.graph.node[0].attribute):
        return False
    (opset,) = model.opset_import
    opset.version = min(max(opset.version, OLDEST_OPSET), NEWEST_OPSET)
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


@cache
def cases_by_operator() -> dict[str, list[NodeCase]]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases()
    cases = defaultdict(list)
    for case in collected:
        model = case.model
        if len(model.graph.node) != 1 or len(model.opset_import) != 1 or "expanded" in case.name:
            continue
        if model.graph.node[0].domain == "" and _is_valid_when_served(model):
            ((inputs, outputs),) = case.data_sets
            names = [port.name for port in model.graph.input]
            arrays = dict(zip(names, map(_array, inputs), strict=True))
            cases[model.graph.node[0].op_type].append(
                NodeCase(case.name, model, arrays, list(map(_array, outputs)), case.rtol, case.atol)
            )
    return cases
