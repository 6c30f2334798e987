"""GitHub's workflows, and the steps of a release that publish nothing."""

import os
import shutil

import pytest
import tomllib
import yaml

import boxserve
from tests.clients.comfy import load_nodes
from tests.deploy.containers import dockerfile_stages
from tests.deploy.tools import REPOSITORY, attempt, render, run, server_pod, tool
from tests.support.data import ROOT, shared_data

WORKFLOWS = sorted((ROOT / ".github" / "workflows").iterdir())
RELEASE = ROOT / ".github" / "release.sh"
VERSION = boxserve.__version__


def workflow(name):
    return yaml.safe_load((ROOT / ".github" / "workflows" / f"{name}.yml").read_text())


def test_the_workflows_and_their_shell_are_clean_under_actionlint():
    shellcheck = shutil.which("shellcheck")
    assert shellcheck and WORKFLOWS
    run(tool("actionlint"), f"-shellcheck={shellcheck}", *WORKFLOWS, cwd=ROOT)


def test_nothing_is_published_before_the_tag_is_checked_and_the_tests_pass():
    release = workflow("release")
    assert release["permissions"] == workflow("test")["permissions"] == {"contents": "read"}

    def awaited(name):
        needs = release["jobs"][name].get("needs", [])
        needs = [needs] if isinstance(needs, str) else needs
        return set(needs).union(*map(awaited, needs))

    publishers = [
        name for name, job in release["jobs"].items() if job.keys() & {"permissions", "environment"}
    ]
    assert {"images", "chart", "wheels", "nodes"} <= set(publishers)
    assert all(awaited(name) >= {"tag", "test", "packages"} for name in publishers)


@pytest.mark.parametrize("tag", [VERSION, f"v{VERSION}-rc1", "v0.1.0", "v*"])
def test_only_the_versions_own_tag_is_released(tag):
    run(RELEASE, "check-tag", f"v{VERSION}")
    refused = attempt(RELEASE, "check-tag", tag)
    assert refused.returncode == 1 and f"Tag it v{VERSION}" in refused.stderr


def test_the_images_get_the_names_that_the_chart_asks_for(tmp_path):
    (tmp_path / "docker").write_text('#!/bin/sh\n[ "$1" != build ] || echo "$@"\n')
    (tmp_path / "docker").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    built = set()
    for kind in workflow("release")["jobs"]["images"]["strategy"]["matrix"]["kind"]:
        # A GitHub account's name may have capitals, and an image's may not.
        words = run(RELEASE, "image", kind, REPOSITORY.title(), env=env).split()
        assert words[words.index("--target") + 1] in dockerfile_stages()
        assert ("FLAVOR=cuda" in words) == (kind == "cuda")
        built.add(words[words.index("--tag") + 1])

    pods = [server_pod(render({"gpu": {"enabled": on}}))["spec"] for on in (False, True)]
    assert built == {
        one["image"] for pod in pods for one in pod["containers"] + pod["initContainers"]
    }


def test_the_registry_gets_a_node_pack_that_loads_and_names_its_publisher(tmp_path):
    run(RELEASE, "nodes", tmp_path, "someone", "https://git.test/someone/boxserve")
    pack = tmp_path / "ComfyUI-boxserve"
    described = tomllib.loads((pack / "pyproject.toml").read_text())
    assert described["tool"]["comfy"]["PublisherId"] == "someone"
    assert described["project"]["urls"] == {"Repository": "https://git.test/someone/boxserve"}
    assert (pack / described["project"]["license"]["file"]).is_file()
    assert "BoxserveDetect" in load_nodes(pack).NODE_CLASS_MAPPINGS


def test_github_skips_the_tests_of_third_party_data_and_other_ci_requires_them(monkeypatch):
    monkeypatch.setenv("CI", "true")
    on_github = workflow("test")["jobs"]["test"]["env"]["BOXSERVE_TEST_DATA"]
    outcomes = []
    for folder in (on_github, "missing"):
        monkeypatch.setenv("BOXSERVE_TEST_DATA", folder)
        with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as raised:
            shared_data("faces")
        outcomes.append(raised.type)
    assert outcomes == [pytest.skip.Exception, pytest.fail.Exception]
