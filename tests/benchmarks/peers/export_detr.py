"""Writes DETR for the peer engines, for photos of 640 x 480: `python -m ... REPOSITORY FOLDER`."""

import sys
from pathlib import Path

import torch
from transformers import DetrForObjectDetection

from tests.benchmarks.peers.detectors import DETR_SIZE


class Outputs(torch.nn.Module):
    def __init__(self, repository: str) -> None:
        super().__init__()
        self.detr = DetrForObjectDetection.from_pretrained(repository, attn_implementation="eager")

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
        deviation = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
        result = self.detr((image - mean) / deviation)
        return result.logits, result.pred_boxes


def main(repository: str, folder: Path) -> None:
    folder.mkdir()
    (folder / "detr").touch()
    image = torch.rand(1, 3, *DETR_SIZE[::-1])
    with torch.no_grad():
        torch.onnx.export(
            Outputs(repository).eval(),
            (image,),
            folder / "model.onnx",
            input_names=["image"],
            opset_version=17,
            dynamo=False,
        )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
