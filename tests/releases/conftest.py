"""How the frozen tests reach today's product. When that moves, only this file changes."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml

from tests.clients.comfy import load_nodes, unpack_zip
from tests.support.data import ROOT
from tests.support.server import BINARY, Server


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def binary():
    return BINARY


@pytest.fixture(scope="session")
def serve(binary):
    """`with serve(models, *flags, env=...)` gives a ready server: grpc, http and metrics_url."""
    return lambda models, *flags, env=None: Server(models, *flags, binary=binary, env=env)


@pytest.fixture(scope="session")
def run():
    """Runs a command that must end with `status`, and returns its output."""

    def output(*command, status=0, env=None, **options):
        environment = {**os.environ, **(env or {})}
        arguments = list(map(str, command))
        done = subprocess.run(arguments, env=environment, capture_output=True, text=True, **options)
        assert done.returncode == status, f"{arguments}:\n{done.stdout}\n{done.stderr}"
        return done.stdout

    return output


@pytest.fixture(scope="session")
def flags_of(run, binary):
    """A command's flags, each with its default and its variable, as its help shows them."""

    def flags(command):
        lines = re.findall(r"^ +(--[\w-]+)(.*)", run(binary, command, "--help"), re.MULTILINE)
        return {
            flag: {
                "default": "".join(re.findall(r" \[(\S+)\](?: |$)", rest)),
                "variable": "".join(re.findall(r"\(Env:(\w+)\)", rest)),
            }
            for flag, rest in lines
        }

    return flags


@pytest.fixture(scope="session")
def client_source():
    """The folder that holds today's package boxserve."""
    return ROOT / "clients/python/src"


@pytest.fixture(scope="session")
def exporter():
    return [sys.executable, "-m", "boxserve.models"]


@pytest.fixture(scope="session")
def proto():
    return ROOT / "proto"


@pytest.fixture(scope="session")
def render(run):
    """The chart's objects by "Kind/name", for these values."""

    def objects(values):
        helm, chart = ROOT / ".env/deploy/bin/helm", ROOT / "deploy/helm/boxserve"
        command = [helm, "template", "boxserve", chart, "--namespace=vision", "--values=-"]
        rendered = filter(None, yaml.safe_load_all(run(*command, input=json.dumps(values))))
        return {f"{each['kind']}/{each['metadata']['name']}": each for each in rendered}

    return objects


@pytest.fixture(scope="session")
def installed(run, tmp_path_factory):
    """The prefix of a `cmake --install`."""
    prefix = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", ROOT / "build/cpu", "--prefix", prefix, "--component", "development")
    return prefix


@pytest.fixture(scope="session")
def nodes(tmp_path_factory):
    return load_nodes(unpack_zip(tmp_path_factory.mktemp("comfyui")))
