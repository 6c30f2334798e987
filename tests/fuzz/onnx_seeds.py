"""Writes the ONNX fuzzer's first inputs into a folder: every node test, and every bad file."""

import sys
from pathlib import Path

from tests.core.onnx.node_cases import cases_by_operator, documented_operators
from tests.core.onnx.test_graphs import OLDER_FORMS
from tests.e2e.onnx.bad_files import BAD_FILES


def main(folder: Path) -> None:
    seeds = {name: content for name, (content, _) in BAD_FILES.items() if name != "many-constants"}
    seeds |= {f"graph-{index}": model for index, model in enumerate(OLDER_FORMS.values())}
    for operator in documented_operators():
        seeds |= {case.name: case.with_constants(0) for case in cases_by_operator()[operator]}
    for name, seed in seeds.items():
        content = seed if isinstance(seed, bytes) else seed.SerializeToString()
        if len(content) <= 8192:
            (folder / name).write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
