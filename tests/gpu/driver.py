"""Runs each step in a process of its own, under a timeout, and writes a summary of them all."""

import argparse
import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Step(NamedTuple):
    suite: str
    module: str
    # An estimate for an H100 with 16 cores. It only weighs the step's share of the time.
    seconds: int


# A step is the function of that name in its module.
STEPS = {
    "doctor": Step("serving", "check_serving", 45),
    "precisions": Step("serving", "check_serving", 60),
    "rcnn": Step("serving", "check_serving", 25),
    "operators": Step("serving", "check_operators", 20),
    "shapes": Step("serving", "check_serving", 20),
    "layouts": Step("serving", "check_serving", 45),
    "memory": Step("serving", "check_faults", 45),
    "reload": Step("serving", "check_faults", 20),
    "sigterm": Step("serving", "check_faults", 10),
    "bench": Step("serving", "check_speed", 70),
    "pytorch": Step("serving", "check_speed", 30),
    "threads": Step("serving", "check_speed", 35),
    "sticky": Step("faults", "check_faults", 30),
    "memcheck": Step("faults", "check_sanitizer", 120),
    "racecheck": Step("faults", "check_sanitizer", 120),
    "synccheck": Step("faults", "check_sanitizer", 120),
}


def time_limit(seconds_left: float, steps_left: list[Step]) -> float:
    """The first step's. It gets twice its share, yet a hang leaves time for all the later ones."""
    own, later = 2 * steps_left[0].seconds, sum(step.seconds for step in steps_left[1:])
    return seconds_left * own / (own + later)


def step_environment(pack: Path, is_rehearsal: bool) -> dict[str, str]:
    torch = importlib.util.find_spec("torch")
    if torch is None:
        sys.exit(f"{sys.executable} has no PyTorch. Set PYTHON to an interpreter that has.")
    wheel = Path(torch.origin).parent
    # The server's settings are variables too, and the caller's must not reach it.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("BOXSERVE_") or name == "BOXSERVE_SIMULATED_GPUS"
    }
    if is_rehearsal:
        # The wheel's OpenMP spins while it waits, which takes many times longer on shared cores.
        environment["OMP_WAIT_POLICY"] = "passive"
    folders = [pack / "lib", wheel / "lib", *wheel.parent.glob("nvidia/*/lib")]
    # What is there already may lead to the driver.
    folders += filter(None, [environment.get("LD_LIBRARY_PATH")])
    return environment | {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, folders)),
        "PYTHONUNBUFFERED": "1",
        # gRPC's fork handlers stall when a program is started while a channel is open.
        "GRPC_ENABLE_FORK_SUPPORT": "0",
    }


def run_with_limit(command: list, seconds: float, **options) -> str:
    """Returns what went wrong, if anything. Whatever the command started ends with it."""
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0, **options)
    try:
        status = process.wait(seconds)
        return f"it exited with {status}" if status else ""
    except subprocess.TimeoutExpired:
        return f"it was stopped after {seconds:.0f} s"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        # A process that is stuck inside the driver cannot be killed, and must not stop the rest.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(2)


def run_step(name: str, seconds: float, settings: dict, log: Path) -> dict:
    cases_file = Path(settings["work"], f"{name}.jsonl")
    cases_file.touch()
    command = [sys.executable, "-m", "tests.gpu.rig", STEPS[name].module, name]
    command.append(json.dumps({**settings, "cases_file": str(cases_file)}))
    started = time.monotonic()
    with log.open("a") as output:
        print(f"\n==> {name}, for at most {seconds:.0f} s", file=output, flush=True)
        environment = step_environment(Path(settings["pack"]), bool(settings["rehearsal"]))
        problem = run_with_limit(command, seconds, env=environment, stdout=output, stderr=output)
    cases = [json.loads(line) for line in cases_file.read_text().splitlines()]
    if problem or not cases:
        cases.append({"name": "the step", "error": problem or "it checked nothing", "figures": {}})
    passed = not any(case["error"] for case in cases)
    return {"passed": passed, "seconds": round(time.monotonic() - started), "cases": cases}


def describe(name: str, result: dict) -> str:
    lines = [f"{'PASS' if result['passed'] else 'FAIL'}  {name} ({result['seconds']} s)"]
    for case in result["cases"]:
        figures = " ".join(f"{key}={value}" for key, value in case["figures"].items())
        lines.append(f"      {case['name']}: {figures}".rstrip(": "))
        if case["error"]:
            lines.append(f"        FAILED: {case['error'][:300]}")
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/gpu/run.sh", description=__doc__)
    parser.add_argument("pack", type=Path, help="the unpacked folder")
    parser.add_argument("suite", choices=["serving", "faults", "all"])
    parser.add_argument("--out", type=Path, default=Path("build/gpu-results"))
    parser.add_argument("--only", type=lambda text: text.split(","), default=[])
    parser.add_argument("--minutes", type=float, default=9.5)
    parser.add_argument("--rehearse", choices=["cpu", "simulated"], help="in place of a GPU")
    arguments = parser.parse_args()
    if unknown := set(arguments.only) - set(STEPS):
        parser.error(f"there is no step {', '.join(unknown)}; there are {', '.join(STEPS)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    deadline = time.monotonic() + 60 * arguments.minutes
    suite, out = arguments.suite, arguments.out.resolve()
    names = arguments.only or [name for name in STEPS if suite in (STEPS[name].suite, "all")]
    out.mkdir(parents=True, exist_ok=True)
    log, server_log = out / f"{suite}-steps.log", out / f"{suite}-servers.log"
    log.write_text("")
    server_log.write_text("")
    # So that the running step is ended too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    results = {}
    with tempfile.TemporaryDirectory() as work:
        settings = {
            "pack": str(arguments.pack.resolve()),
            "work": work,
            "server_log": str(server_log),
            "rehearsal": arguments.rehearse,
        }
        for index, name in enumerate(names):
            steps_left = [STEPS[later] for later in names[index:]]
            seconds = time_limit(deadline - time.monotonic(), steps_left)
            results[name] = run_step(name, seconds, settings, log)
            # After every step, in case the whole is cut short.
            (out / f"{suite}-summary.json").write_text(json.dumps(results, indent=1))
            print(describe(name, results[name]), flush=True)

    failed = [name for name in names if not results[name]["passed"]]
    place = f"in a rehearsal ({arguments.rehearse})" if arguments.rehearse else "on the GPU host"
    verdict = f"{len(names) - len(failed)} of {len(names)} steps passed {place}."
    verdict += f" Failed: {', '.join(failed)}." if failed else ""
    print(verdict)
    sections = [describe(name, result) for name, result in results.items()]
    (out / f"{suite}-summary.txt").write_text("\n".join([*sections, verdict, ""]))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
