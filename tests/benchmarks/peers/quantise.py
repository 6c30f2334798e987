"""Has NNCF write OpenVINO's int8 model: `python -m ...quantise ONNX FOLDER PHOTO...`."""

import sys
from pathlib import Path

import nncf
import numpy as np
import openvino as ov

from tests.benchmarks.peers.detectors import decode, letterbox


def main(source: Path, folder: Path, *photos: Path) -> None:
    def feed(photo: Path) -> np.ndarray:
        planes = letterbox(decode(photo.read_bytes()))[0].transpose(2, 0, 1)[None, ::-1]
        return planes.astype(np.float32) / 255

    # The preset is the one that Ultralytics' own export uses.
    model = nncf.quantize(
        ov.Core().read_model(source),
        nncf.Dataset(photos, feed),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(photos),
    )
    ov.save_model(model, folder / "model.xml", compress_to_fp16=False)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
