"""Writes a YOLO checkpoint for each peer engine: `python -m ...export CHECKPOINT FOLDER`.

The files end at the head's last convolutions, so that the peers too decode only the anchors that
pass. They take any size that is a multiple of 32.
"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode
from ultralytics import YOLO
from ultralytics.nn.modules import C2f


def main(checkpoint: Path, folder: Path) -> None:
    folder.mkdir()
    network = YOLO(checkpoint).model.float().eval()
    head = network.model[-1]
    # Fusing drops whichever head it thinks unused, and ncnn's converter fails on a shared module.
    if hasattr(head, "one2one_cv2"):
        head.cv2, head.cv3 = head.one2one_cv2, head.one2one_cv3
        del head.one2one_cv2, head.one2one_cv3
    head.fuse = lambda: None
    network = network.fuse().requires_grad_(False)
    head.forward = lambda levels: tuple(
        branch[i](level) for i, level in enumerate(levels) for branch in (head.cv2, head.cv3)
    )
    for module in network.modules():
        if isinstance(module, C2f):
            module.forward = module.forward_split

    image = torch.rand(1, 3, 480, 640)
    with FlopCounterMode(display=False) as counter:
        network(image)
    (folder / "flops_per_pixel").write_text(str(counter.get_total_flops() / image[0, 0].numel()))

    torch.jit.trace(network, image, check_trace=False).save(folder / "model.pt")
    torch.onnx.export(
        network,
        (image,),
        folder / "model.onnx",
        input_names=["image"],
        dynamic_axes={"image": {2: "height", 3: "width"}},
        opset_version=17,
        dynamo=False,
    )
    pnnx = Path(find_spec("pnnx").origin).with_name("pnnx")
    shapes = ["inputshape=[1,3,480,640]", "inputshape2=[1,3,320,256]"]
    subprocess.run(
        [pnnx, "model.pt", *shapes, "fp16=0"], cwd=folder, check=True, capture_output=True
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
