"""Runs the server on simulated GPUs, and changes what happens to them while it runs."""

import ctypes
import json
import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.server import SIMULATED_BINARY, Server


class Panel(ctypes.Structure):
    """One GPU's state, shared with the server. gpu.h describes the fields."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            "taken_bytes",
            "lost_at_operation",
            "held",
            "waiting",
            "operations",
            "allocated_bytes",
            "reserved_bytes",
            "peak_bytes",
            "refused_allocations",
            "spilled_bytes",
            "uploaded_bytes",
            "host_waits",
            "has_context",
            "plans_built",
            "plans_benchmarked",
            "plan_cache_limit",
            "batch_sizes",
            "channels_last_convolutions",
            "channels_first_convolutions",
            "tf32_convolutions",
        )
    )

    def lose_after(self, operations: int) -> None:
        self.lost_at_operation = self.operations + operations

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Whatever runs on the GPU waits meanwhile, so that requests pile up."""
        self.held = 1
        try:
            yield
        finally:
            self.held = 0


class SimulatedServer(Server):
    """Each of `gpus` holds one GPU's settings, such as "capability=6.1 missing=nms"."""

    def __init__(
        self,
        models: Path,
        gpus: list[str],
        *flags: object,
        ready: bool = True,
        env: dict[str, str] | None = None,
    ) -> None:
        self._panel_file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self._panel_file.truncate(mmap.PAGESIZE)
        self.gpus = (Panel * len(gpus)).from_buffer(mmap.mmap(self._panel_file.fileno(), 0))
        env = {
            **(env or {}),
            **environment(gpus),
            "BOXSERVE_SIMULATED_PANEL": self._panel_file.name,
        }
        super().__init__(models, *flags, binary=SIMULATED_BINARY, env=env, ready=ready)

    def checks_by_value(self) -> list[dict]:
        """The fields of each check that a model has passed. It needs `--log-format json`."""
        events = (json.loads(line) for line in self.log().splitlines() if line.startswith("{"))
        return [event for event in events if "deviation" in event]

    def __exit__(self, *error: object) -> None:
        with self._panel_file:
            super().__exit__(*error)


def environment(gpus: list[str]) -> dict[str, str]:
    return {"BOXSERVE_SIMULATED_GPUS": "".join(f"{gpu} ;" for gpu in gpus)}
