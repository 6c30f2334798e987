"""Every operator that is accepted passes the onnx package's own node tests."""

import re

import numpy as np
import pytest

from tests.core.onnx.node_cases import cases_by_operator, documented_operators
from tests.core.onnx.runner import RefusedError

# These never reach an operator's table: they are read as weights, or written as other operators.
REWRITTEN = {"Constant", "QLinearConv", "QLinearMatMul"}
TRAINING = re.compile(r"training_mode|training_dropout(?!_zero_ratio)")
HALF = ("float16", "bfloat16")


def check(case, outputs):
    # Half precision is widened, where the expected values were rounded to it at every step.
    widened = any(one.dtype.name in HALF for one in [*case.inputs.values(), *case.outputs])
    for actual, expected in zip(outputs, case.outputs, strict=True):
        assert actual.shape == expected.shape
        assert actual.dtype == (np.float32 if expected.dtype.name in HALF else expected.dtype)
        if actual.dtype.kind == "f":
            rtol = 1e-2 if widened else case.rtol
            np.testing.assert_allclose(actual, expected.astype(actual.dtype), rtol, case.atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def test_the_manual_lists_exactly_the_operators_that_are_accepted(runner):
    assert set(documented_operators()) == runner.operators | REWRITTEN


@pytest.mark.parametrize("operator", documented_operators())
def test_an_operator_passes_its_node_tests(runner, operator):
    cases = [case for case in cases_by_operator()[operator] if not TRAINING.search(case.name)]
    assert cases
    failures = []
    # Constant inputs take other paths: LibTorch's own operator, or folding at load.
    for case in cases:
        for varying in sorted({len(case.inputs), min(len(case.inputs), 1), 0}):
            inputs = dict(list(case.inputs.items())[:varying])
            for gpu in (False, True):
                try:
                    result = runner.run(case.with_constants(varying), inputs, gpu=gpu)
                    check(case, result.outputs)
                    assert result.on_gpu == gpu or not varying
                except (RefusedError, AssertionError) as error:
                    failures.append(f"{case.name}, {varying} varying, {gpu=}: {error}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("operator", ["BatchNormalization", "Dropout"])
def test_training_mode_is_refused(runner, operator):
    cases = [case for case in cases_by_operator()[operator] if TRAINING.search(case.name)]
    assert cases
    for case in cases:
        with pytest.raises(RefusedError, match="training mode is on"):
            runner.run(case.model, case.inputs)
