import pytest

from tests.core.onnx.runner import Runner


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    runner = Runner(tmp_path_factory.mktemp("onnx"))
    yield runner
    runner.close()
