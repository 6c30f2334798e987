"""The examples in other languages build from the proto alone, and find what Python finds."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from tests.clients.conftest import ODD_NAME
from tests.support.data import ROOT
from tests.support.pictures import picture

EXAMPLES = ROOT / "clients/examples"


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False)


def succeed(*command):
    done = run(*command)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read_table(output):
    rows = [line.split("\t") for line in output.splitlines()]
    return [row[0] for row in rows], np.array([row[1:] for row in rows], float)


def read_json(output):
    found = json.loads(output)["detections"]
    numbers = [[d["score"], *(d["box"][key] for key in ("x1", "y1", "x2", "y2"))] for d in found]
    return [d["label"] for d in found], np.array(numbers)


def cpp(_):
    build = ROOT / "build/example-cpp"
    launcher = "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"
    succeed("cmake", "--fresh", "-S", EXAMPLES / "cpp", "-B", build, "-G", "Ninja", launcher)
    succeed("cmake", "--build", build)
    return [build / "detect"], read_table


def grpcurl(_):
    return [EXAMPLES / "grpcurl/detect.sh"], read_json


def go(folder):
    if not all(map(shutil.which, ("go", "protoc-gen-go", "protoc-gen-go-grpc"))):
        reason = "needs Go's gRPC: see docs/other-languages.md"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    succeed(EXAMPLES / "go/build.sh", folder)
    return [folder / "detect"], read_table


def ruby(folder):
    if not shutil.which("ruby") or run("ruby", "-rgrpc", "-e", "").returncode != 0:
        reason = "needs Ruby's gRPC: apt-get install ruby-grpc ruby-grpc-tools"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    succeed(EXAMPLES / "ruby/generate.sh", folder)
    return ["ruby", "-I", folder, EXAMPLES / "ruby/detect.rb"], read_table


@pytest.mark.parametrize("build", [cpp, go, grpcurl, ruby])
def test_an_example_prints_the_detections_or_the_servers_complaint(server, build, tmp_path):
    command, read = build(tmp_path)
    image = tmp_path / "a picture.png"
    Image.fromarray(picture()).save(image)
    expected = server.client().detect(image, model=ODD_NAME)

    labels, numbers = read(succeed(*command, image, ODD_NAME, server.grpc))
    assert labels == expected.labels
    assert len(labels) >= 10
    np.testing.assert_allclose(numbers[:, 0], expected.scores, atol=0.001)
    np.testing.assert_allclose(numbers[:, 1:], expected.boxes, atol=0.051)

    for arguments, cause in [((image, "unicorn"), "unicorn"), (("absent.png", ""), "absent.png")]:
        failed = run(*command, *arguments, server.grpc)
        assert failed.returncode != 0
        assert cause in failed.stderr
