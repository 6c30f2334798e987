"""The steps that run the operators' checks under compute-sanitizer."""

import os
import shutil
import subprocess
import sys
from functools import partial

from tests.gpu.rig import Rig


def _sanitize(tool: str, rig: Rig) -> None:
    with rig.case(tool) as figures:
        command = [sys.executable, "-m", "tests.gpu.check_operators", rig.bridge, rig.torch_device]
        search_path = os.pathsep.join([os.environ["PATH"], "/usr/local/cuda/bin"])
        sanitizer = shutil.which("compute-sanitizer", path=search_path)
        assert sanitizer or not rig.has_real_gpu, "compute-sanitizer is not on the PATH"
        figures["sanitizer"] = "present" if sanitizer else "absent"
        if sanitizer:
            options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
            options += ["--kernel-name", "kns=boxserve"]
            options += ["--require-cuda-init", "yes" if rig.has_real_gpu else "no"]
            command = [sanitizer, *options, *command]
        # Inside one of the caching allocator's blocks, an overrun would go unseen.
        environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        status = subprocess.call(command, env=environment)
        assert status == 0, f"it exited with {status}"


memcheck = partial(_sanitize, "memcheck")
racecheck = partial(_sanitize, "racecheck")
synccheck = partial(_sanitize, "synccheck")
