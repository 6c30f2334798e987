"""Programs for 0.1.0's client work with today's, and 0.1.0's client works with today's server."""

import json
import sys
from pathlib import Path

import pytest

from .recording import HERE, IMAGE, assert_holds, recorded


def assert_takes_the_same_calls(new, old, where):
    def positional(parameters):
        return [each["name"] for each in parameters if each["kind"].startswith("POSITIONAL")]

    assert positional(new)[: len(positional(old))] == positional(old), where
    added = {each["name"]: each for each in new}
    for parameter in old:
        assert parameter["name"] in added, f"{where} lost {parameter['name']}"
        assert_holds(added.pop(parameter["name"]), parameter, f"{where}/{parameter['name']}")
    required = [each for each in added.values() if each["required"]]
    assert [each for each in required if not each["kind"].startswith("VAR_")] == [], where


def test_every_public_name_takes_the_calls_that_it_took(run, client_source):
    env = {"PYTHONPATH": str(client_source)}
    today = json.loads(run(sys.executable, HERE / "signatures.py", env=env))
    released = json.loads(
        run(sys.executable, HERE / "signatures.py", env={"PYTHONPATH": str(HERE / "vendor")})
    )

    assert len(released) == 17
    for name, members in released.items():
        assert members.keys() <= today[name].keys(), name
        for member, parameters in members.items():
            if parameters is not None:
                assert_takes_the_same_calls(today[name][member], parameters, f"{name}.{member}")


@pytest.mark.parametrize("protocol", ["grpc", "http"])
@pytest.mark.parametrize("client", ["today's", "0.1.0's"])
def test_a_program_prints_what_it_printed(run, server, client_source, client, protocol):
    source = client_source if client == "today's" else HERE / "vendor"
    command = [sys.executable, HERE / "program.py", getattr(server, protocol), IMAGE]

    report = json.loads(run(*command, env={"PYTHONPATH": str(source)}))

    assert Path(report["package"]).is_relative_to(source)
    assert_holds(report, recorded("program"))
