"""Runs a single ONNX graph through the server's importer, with no detector around it."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.data import ROOT

PROGRAM = ROOT / "build" / "cpu" / "tests" / "bin" / "run_onnx"


class RefusedError(Exception):
    pass


@dataclass
class Result:
    outputs: list[np.ndarray]
    on_gpu: bool  # Every output.
    host_waits: int


class Runner:
    def __init__(self, folder: Path):
        self.folder = folder
        self.process = subprocess.Popen(
            [PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.operators = set(json.loads(self.process.stdout.readline()))

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0

    def run(self, model: onnx.ModelProto | Path, inputs=None, *, gpu=False) -> Result:
        if not isinstance(model, Path):
            (self.folder / "model.onnx").write_bytes(model.SerializeToString())
            model = self.folder / "model.onnx"
        # The inputs travel as the weights of a model with no nodes.
        tensors = [numpy_helper.from_array(value, name) for name, value in (inputs or {}).items()]
        carrier = helper.make_model(
            helper.make_graph([], "inputs", [], [], tensors),
            opset_imports=[helper.make_opsetid("", 22)],
        )
        onnx.save(carrier, self.folder / "inputs.onnx")

        request = {"model": str(model), "inputs": str(self.folder / "inputs.onnx"), "gpu": gpu}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"the importer died with status {self.process.wait()}"
        reply = json.loads(line)
        if "error" in reply:
            raise RefusedError(reply["error"])
        outputs = [
            np.frombuffer(bytes.fromhex(one["bytes"]), one["type"]).reshape(one["shape"])
            for one in reply["outputs"]
        ]
        return Result(outputs, all(one["on_gpu"] for one in reply["outputs"]), reply["host_waits"])
