"""A torchvision with no CUDA kernels is cured in place. Each case needs a process of its own."""

import os
import subprocess
import sys

import pytest

from tests.clients.comfy import unpack_zip
from tests.support.data import ROOT

PRELUDE = """
import sys, torch, torchvision
CUDA = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
torch.manual_seed(0)
boxes = torch.rand(200, 4).mul(300)
boxes[:, 2:] += boxes[:, :2]
scores = torch.rand(200)

def nms(*arguments):
    return torch.ops.torchvision.nms.default.redispatch(CUDA, *arguments)

def crashes():
    try:
        nms(boxes, scores, 0.3)
    except NotImplementedError as error:
        expected = "Could not run 'torchvision::nms' with arguments from the 'CUDA' backend"
        assert expected in str(error)
        return True
    return False

assert crashes()
"""


def run(program, *arguments, **variables):
    command = [sys.executable, "-c", PRELUDE + program, *arguments]
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result


def test_one_call_gives_the_cpus_results_once_and_replaces_no_kernel():
    result = run("""
import boxserve
library = torch.library.Library("torchvision", "IMPL")
library.impl("_roi_align_backward", lambda *_: torch.tensor(7), "CUDA")

assert boxserve.add_torchvision_fallback() == ["nms on CUDA", "roi_align on CUDA"]
assert boxserve.add_torchvision_fallback() == []

kept = torchvision.ops.nms(boxes, scores, 0.3)
assert 10 < len(kept) < 150 and torch.equal(nms(boxes, scores, 0.3), kept)
rounded = boxes.half(), scores.half()
assert torch.equal(nms(*rounded, 0.3), torchvision.ops.nms(*(one.float() for one in rounded), 0.3))

features, rois = torch.rand(1, 3, 20, 20), torch.tensor([[0, 1.0, 2, 15, 12]])
roi_align = torch.ops.torchvision.roi_align.default.redispatch
expected = torchvision.ops.roi_align(features, rois, 4, sampling_ratio=2)
assert torch.equal(roi_align(CUDA, features, rois, 1.0, 4, 4, 2, False), expected)
assert roi_align(CUDA, features.half(), rois.half(), 1.0, 4, 4, 2, False).dtype == torch.half

backward = torch.ops.torchvision._roi_align_backward.default.redispatch
assert backward(CUDA, expected, rois, 1.0, 4, 4, 1, 3, 20, 20, 2, False) == 7
""")
    assert result.stderr.count("boxserve: torchvision lacks nms on CUDA") == 1


@pytest.mark.parametrize(("switch", "crashes"), [("", False), ("OFF", True)])
def test_loading_the_node_pack_cures_it_unless_that_is_switched_off(switch, crashes, tmp_path):
    program = (
        "from tests.clients.comfy import load_nodes\nload_nodes(sys.argv[1])\nprint(crashes())"
    )
    result = run(program, unpack_zip(tmp_path), BOXSERVE_TORCHVISION_FALLBACK=switch)
    assert result.stdout.strip() == str(crashes)
