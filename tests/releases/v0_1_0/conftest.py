import shutil

import pytest

from .recording import HERE


@pytest.fixture(scope="package")
def server(serve, tmp_path_factory):
    """Serves models/, and a file that is no model."""
    models = shutil.copytree(HERE / "models", tmp_path_factory.mktemp("release") / "models")
    (models / "broken.torchscript").write_text("not a model")
    with serve(models, "--default-model", "things", "--device", "cpu") as running:
        yield running
