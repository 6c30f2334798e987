"""The steps that run the operators' checks under compute-sanitizer."""

import os
import shutil
import subprocess
import sys
from functools import partial

from tests.gpu.rig import Rig


def _sanitize(tool: str, rig: Rig) -> None:
    with rig.case(tool) as figures:
        passed_file = rig.new_folder() / "passed"
        command = [sys.executable, "-m", "tests.gpu.check_operators"]
        command += [rig.bridge, rig.torch_device, passed_file]
        # It cannot start a program where there is no driver.
        figures["sanitized"] = rig.has_real_gpu
        if rig.has_real_gpu:
            search_path = os.pathsep.join([os.environ["PATH"], "/usr/local/cuda/bin"])
            sanitizer = shutil.which("compute-sanitizer", path=search_path)
            assert sanitizer, "compute-sanitizer is not on the PATH"
            options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
            command = [sanitizer, *options, "--kernel-name", "kns=boxserve", *command]
        # Inside one of the caching allocator's blocks, an overrun would go unseen.
        environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        status = subprocess.call(command, env=environment)
        assert status == 0, f"it exited with {status}"
        # A sanitizer that cannot start the program may still exit with 0.
        assert passed_file.exists(), "the checks did not run to their end"


memcheck = partial(_sanitize, "memcheck")
racecheck = partial(_sanitize, "racecheck")
synccheck = partial(_sanitize, "synccheck")
