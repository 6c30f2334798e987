"""The server keeps to its own OpenAPI description."""

import base64
import re
import subprocess

import pytest
import schemathesis

from tests.support import wire

# An image cannot be described by a schema, so most requests that fit it are still refused, and
# numbers are also taken as text, as protobuf's JSON mapping demands.
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,unsupported_method"
)


@pytest.fixture(scope="module")
def description(server):
    return schemathesis.openapi.from_url(f"{server.http}/openapi.json")


def test_it_is_valid_openapi(description):
    description.validate()


def test_generated_requests_get_the_replies_that_it_describes(server, tmp_path):
    flags = [
        "--url",
        server.http,
        "--checks",
        CHECKS,
        "--max-examples=30",
        "--seed=1",
        "--phases=coverage,fuzzing",
        "--suppress-health-check=all",
        "--request-timeout=300",
    ]
    # The HTTP library takes a method that it does not know, such as QUERY, for a malformed request.
    methods = ["GET", "POST", "PUT", "PATCH", "DELETE", "TRACE"]
    (tmp_path / "schemathesis.toml").write_text(
        f"[phases.coverage]\nunexpected-methods = {methods}"
    )
    command = ["schemathesis", "run", f"{server.http}/openapi.json", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.findall(r"(\d+) generated", done.stdout)[0]) > 250


@pytest.mark.parametrize("model", ["pose", "segment", "obb", "broken"])
def test_real_replies_are_as_described(server, description, jpeg, model):
    """Generated requests find no model and hold no image."""
    image = base64.b64encode(jpeg).decode()
    named = {"path_parameters": {"name": model}}
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [image]}
    detect = {"image": image, "model": model, "withMasks": model == "segment"}
    for method, path, parts in [
        ("POST", "/v1/detect", {"body": detect, "media_type": "application/json"}),
        ("GET", "/v1/models/{name}", named),
        ("GET", "/v2/models/{name}", named),
        ("GET", "/v2/models/{name}/ready", named),
        ("GET", "/v2/models/{name}/config", named),
        (
            "POST",
            "/v2/models/{name}/infer",
            {"body": {"inputs": [tensor]}, "media_type": "application/json", **named},
        ),
    ]:
        operation = description[path][method]
        reply = operation.Case(**parts).call(base_url=server.http)
        assert reply.status_code == 200 or model == "broken"
        operation.validate_response(reply)


def test_it_lists_every_parameter_that_the_server_knows(server, description):
    message = wire.http_detect(server.http, b"", unknown=1).json["message"]
    known = message.partition("The parameters are ")[2].rstrip(".").split(", ")
    listed = description.raw_schema["paths"]["/v1/detect"]["post"]["parameters"]
    assert sorted(each["name"] for each in listed) == known


def test_fields_have_the_protos_comments(description):
    box = description.raw_schema["components"]["schemas"]["Box"]
    assert box["properties"]["x1"] == {"type": "number", "description": "Left edge."}
