"""`./run` sets up a fresh checkout. Installers and their downloads are stand-ins."""

import hashlib
import re
import shutil
import signal
import subprocess

import pytest

from tests.support.data import ROOT
from tests.support.loopback import site

# All that the script may assume of a machine.
TOOLS = "awk bash cat chmod curl cut dirname flock grep mkdir mv nproc realpath rm sha256sum uname"
ASSET = "/2.3.3-0/micromamba-linux-64"

# Logs each call, and is interrupted, as by Ctrl-C, if a file asks for that.
TOOL = """#!/bin/sh
echo "${0##*/} $*" >>"$HOME/calls"
if [ -e "$HOME/interrupt-${0##*/}" ]; then rm "$HOME/interrupt-${0##*/}"; kill -TERM 0; fi
"""
INSTALLER = f"""#!/bin/sh
mkdir -p "$4/bin"
for tool in uv cmake python; do
cat >"$4/bin/$tool" <<'END'
{TOOL}END
chmod +x "$4/bin/$tool"
done
{TOOL}"""


class Machine:
    """A checkout, a home, and a PATH with no installer on it."""

    def __init__(self, home):
        self.home, self.checkout, self.bin = home, home / "a checkout", home / "bin"
        self.bin.mkdir()
        for tool in TOOLS.split():
            if found := shutil.which(tool):
                (self.bin / tool).symlink_to(found)
        shutil.copytree(ROOT / "deploy", self.checkout / "deploy")
        shutil.copy(ROOT / "run", self.checkout)
        self.environment = {"HOME": str(home), "PATH": str(self.bin), "BOXSERVE_FLAVOR": "cpu"}

    def install(self, name, script=INSTALLER):
        (self.bin / name).unlink(missing_ok=True)
        (self.bin / name).write_text(script)
        (self.bin / name).chmod(0o755)

    def run(self, *arguments, **environment):
        return subprocess.run(
            [self.checkout / "run", *(arguments or ("exec", "bash", "-c", "echo inside"))],
            env=self.environment | environment,
            cwd=self.home,
            capture_output=True,
            text=True,
            start_new_session=True,
            check=False,
        )

    def calls(self):
        """The stand-ins' command lines since the last look."""
        log = self.home / "calls"
        text = log.read_text() if log.exists() else ""
        log.unlink(missing_ok=True)
        return text

    def installs(self):
        """The installers' calls since the last look, as "program verb"."""
        calls = [line.split()[:2] for line in self.calls().splitlines()]
        return [" ".join(call) for call in calls if call[0] not in ("cmake", "python")]

    def add_nvidia_driver(self):
        script = self.checkout / "run"
        script.write_text(script.read_text().replace("/proc/driver/nvidia/version", "$HOME"))
        del self.environment["BOXSERVE_FLAVOR"]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def releases(machine):
    program = INSTALLER.encode()
    checksum = hashlib.sha256(program).hexdigest().encode()
    with site({ASSET: program, f"{ASSET}.sha256": checksum}) as server:
        machine.environment["BOXSERVE_MICROMAMBA_RELEASES"] = server.url
        yield server


@pytest.mark.parametrize("installer", ["micromamba", "mamba", "conda"])
def test_uses_the_installer_that_is_there(machine, releases, installer):
    machine.install(installer)
    assert machine.run().stdout == "inside\n"
    assert machine.installs() == [f"{installer} create", "uv pip"]
    assert not releases.downloads


def test_downloads_micromamba_when_there_is_no_installer(machine, releases):
    assert machine.run().stdout == "inside\n"
    assert machine.installs() == ["micromamba create", "uv pip"]
    assert releases.downloads == [ASSET, f"{ASSET}.sha256"]


def test_never_runs_a_download_with_the_wrong_checksum(machine, releases):
    genuine = releases.files[ASSET]
    releases.files[ASSET] += b"# altered\n"
    result = machine.run()
    assert result.returncode == 1
    assert "checksum" in result.stderr
    assert machine.installs() == []

    releases.files[ASSET] = genuine
    assert machine.run().stdout == "inside\n"


def test_a_failed_download_names_the_way_out(machine, releases):
    releases.files.clear()
    result = machine.run()
    assert result.returncode == 1
    assert "Install micromamba, mamba or conda" in result.stderr


def test_installs_again_only_what_changed(machine):
    machine.install("micromamba")
    machine.run()
    machine.installs()

    result = machine.run()
    assert (result.stdout, result.stderr, machine.installs()) == ("inside\n", "", [])

    for name, expected in [("python.txt", "uv pip"), ("cpu.txt", "micromamba install")]:
        with (machine.checkout / "deploy/environments" / name).open("a") as specs:
            specs.write("another\n")
        machine.run()
        assert machine.installs() == [expected]


@pytest.mark.parametrize(
    ("step", "remaining"), [("micromamba", ["micromamba create", "uv pip"]), ("uv", ["uv pip"])]
)
def test_resumes_after_an_interruption(machine, step, remaining):
    machine.install("micromamba")
    (machine.home / f"interrupt-{step}").touch()
    assert machine.run().returncode == -signal.SIGTERM
    machine.installs()

    assert machine.run().stdout == "inside\n"
    assert machine.installs() == remaining


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("demo", False),
        ("serve --models models", False),
        ("build", False),
        ("exec boxserve doctor", False),
        ("exec boxserve-models list", False),
        ("exec boxserve-video clip.mp4", False),
        ("build boxserve tracker_benchmark", True),
        ("exec python -m pytest", True),
        ("test quick", True),
        ("lint", True),
        ("bench", True),
    ],
)
def test_only_development_installs_test_tools_and_linters(machine, command, wanted):
    machine.install("micromamba")
    machine.run(*command.split())
    calls = machine.calls()
    assert "libtorch=" in calls
    assert ("gtest=" in calls, "clang-tools=" in calls, "TESTS=ON" in calls) == (wanted,) * 3
    assert ("python-development.txt" in calls) == (wanted and "uv pip" in calls)


def test_the_test_tools_are_added_once_and_stay(machine):
    machine.install("micromamba")
    machine.run("demo")
    machine.calls()
    machine.run("lint")
    calls = machine.calls()
    assert "micromamba install" in calls and "TESTS=ON" in calls

    for command in ("demo", "lint"):
        machine.run(command)
        calls = machine.calls()
        assert "cmake --build" in calls
        assert not re.search("micromamba|uv pip|--preset", calls)


@pytest.mark.parametrize(
    ("command", "variables", "flavor"),
    [
        ("serve", {}, "cuda"),
        ("serve --device cpu,cuda:1", {}, "cuda"),
        ("serve --models models --device cpu", {}, "cpu"),
        ("serve --device=cpu", {}, "cpu"),
        ("serve", {"BOXSERVE_DEVICE": "cpu"}, "cpu"),
        ("serve --device cuda", {"BOXSERVE_DEVICE": "cpu"}, "cuda"),
        ("serve --device cpu", {"BOXSERVE_FLAVOR": "cuda"}, "cuda"),
        ("demo --device cpu", {}, "cpu"),
        ("exec boxserve serve --device cpu", {}, "cpu"),
        ("exec boxserve detect a.jpg --server 127.0.0.1:50051", {}, "cpu"),
        ("exec boxserve-models serve folder", {}, "cpu"),
        ("exec boxserve-models serve folder --device cuda", {}, "cuda"),
        ("exec boxserve-models pull yolo11n --to models", {}, None),
        ("build", {}, "cuda"),
    ],
)
def test_beside_a_gpu_cuda_is_built_only_if_it_may_be_used(machine, command, variables, flavor):
    machine.install("micromamba")
    machine.add_nvidia_driver()
    machine.run(*command.split(), **variables)
    calls = machine.calls()
    assert re.findall(r"--build build/(\w+)", calls) == ([flavor] if flavor else [])
    assert ("cuda-nvcc" in calls) == (flavor == "cuda")


def test_a_failed_install_stops_the_command(machine):
    machine.install("micromamba", "#!/bin/sh\nexit 1\n")
    result = machine.run()
    assert (result.returncode, result.stdout) == (1, "")
    assert "Run again to resume" in result.stderr


def test_a_moved_checkout_gets_a_new_environment(machine):
    machine.install("micromamba")
    machine.run()
    machine.installs()
    machine.checkout = machine.checkout.rename(machine.home / "elsewhere")
    assert machine.run().stdout == "inside\n"
    assert machine.installs() == ["micromamba create", "uv pip"]


def test_exec_keeps_the_directory_the_arguments_and_the_status(machine):
    machine.install("micromamba")
    result = machine.run("exec", "bash", "-c", 'echo "$PWD|$1"; exit 7', "-", "two words")
    assert (result.returncode, result.stdout) == (7, f"{machine.home}|two words\n")


def test_names_another_platform_before_doing_anything(machine):
    machine.install("micromamba")
    machine.install("uname", '#!/bin/sh\nif [ "$1" = -s ]; then echo Darwin; else echo arm64; fi\n')
    result = machine.run()
    assert result.returncode == 1
    assert "Darwin arm64" in result.stderr
    assert machine.installs() == []


def test_names_an_unknown_command_or_flavour(machine):
    for result, word in [
        (machine.run("sreve"), "'sreve'"),
        (machine.run("build", BOXSERVE_FLAVOR="rocm"), "'rocm'"),
    ]:
        assert result.returncode == 1
        assert word in result.stderr
