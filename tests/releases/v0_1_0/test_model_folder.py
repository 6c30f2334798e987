"""A model folder that 0.1.0 served gives the same models and the same detections."""

import shutil

import pytest

from .recording import HERE, IMAGE, assert_holds, recorded
from .web import request_json

EXPECTED = recorded("model_folder")


def assemble(folder, root):
    """models/, and beside each YAML of settings/ a copy of the model that names its folder."""
    shutil.copytree(HERE / "models", folder)
    shutil.copytree(HERE / "settings", folder / "with")
    sources = {
        **{path.stem: path for path in (HERE / "models").glob("*.*")},
        "torchvision": root / "tests/data/rcnn/torchvision/scripting.ts",
        "detectron2": root / "tests/data/rcnn/detectron2/tracing.ts",
    }
    for path in list((folder / "with").glob("*/*")):
        if path.suffix.lower() in (".yaml", ".yml"):
            shutil.copy(sources[path.parent.name], path.with_suffix(".torchscript"))
    return folder


def answers(server, root, name):
    trained = name.startswith(("with/torchvision", "with/detectron2"))
    image = root / "tests/data/rcnn/pictures/1_384x256.png" if trained else IMAGE
    model = request_json(server.http, f"/v1/models/{name}")["body"]["model"]
    assert model["state"] == "MODEL_STATE_READY", model["error"]
    found = request_json(server.http, f"/v1/detect?model={name}", image.read_bytes())["body"]
    if trained:  # Their scores are all but equal.
        from_the_left = sorted(found["detections"], key=lambda each: each["box"]["x1"])
        return {"model": model, "detections": from_the_left}
    # Of a long list, the best few: the weakest can fall on either side of a threshold.
    return {"model": model, "detections": found["detections"][:5]}


@pytest.fixture(scope="module")
def whole_folder(serve, root, tmp_path_factory):
    folder = assemble(tmp_path_factory.mktemp("stored") / "models", root)
    with serve(folder, "--device=cpu") as running:
        yield running


def test_the_same_files_are_taken_for_models(whole_folder):
    models = request_json(whole_folder.http, "/v1/models")["body"]["models"]
    assert {model["name"] for model in models} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_is_read_and_answers_as_it_did(whole_folder, root, name):
    assert_holds(answers(whole_folder, root, name), EXPECTED[name])
