"""The samples that are not run, or not quite as they are written.

Each entry names one sample, by its page and a piece of its text.
"""

_INSTALLS = "it installs into the reader's own environment"
_ENGINE = "CI has no container engine"
_CLUSTER = "it needs a cluster with nodes"

# Why each cannot be run, and what covers it instead.
EXCUSED = {
    ("README.md", "./run test"): "it is the test command; tests/export/test_pull.py runs the demo",
    ("README.md", "pip install"): f"{_INSTALLS}; see tests/deploy/check_wheels.py",
    ("docs/exporting.md", "--torch-backend"): f"{_INSTALLS}, from PyTorch's own index",
    ("docs/performance.md", "./run bench"): "it is the benchmark, which installs its peers",
    ("docs/performance.md", "tests.benchmarks.builds"): "it needs a second build, and minutes",
    ("docs/comfyui.md", "convert_workflows.py"): "see tests/clients/test_comfyui_workflows.py",
    ("docs/int8.md", "boxserve calibrate"): "it needs dozens of photos; see tests/e2e/test_int8.py",
    ("docs/deploying.md", "./run package conda"): (
        "it compiles the server again; tests/deploy/test_packages.py builds the other kinds"
    ),
    ("docs/deploying.md", "micromamba create"): "it needs the conda package",
    ("docs/deploying.md", "pip install"): f"{_INSTALLS}; see tests/deploy/test_wheels.py",
    ("docs/deploying.md", "cmake --install"): "tests/deploy/test_install.py does the same",
    ("docs/deploying.md", "find_package"): "tests/deploy/test_install.py builds such a project",
    ("docs/deploying.md", "docker build"): _ENGINE,
    ("docs/deploying.md", "docker run"): _ENGINE,
    ("docs/deploying.md", "docker compose"): _ENGINE,
    ("docs/deploying.md", "check_conda.py"): "it compiles the server again",
    ("docs/exporting.md", "export_model.py"): "it needs Detectron2, which wrote tests/data/rcnn",
    ("docs/testing.md", "tests/fuzz/run.sh"): "it installs clang, and fuzzes for minutes",
    ("docs/kernels.md", "tests/gpu/run.sh"): "it needs a GPU; see tests/gpu/test_rehearsal.py",
    ("docs/kubernetes.md", "helm install"): f"{_CLUSTER}; see tests/deploy/test_cluster.py",
    ("docs/kubernetes.md", "kubectl create"): f"{_CLUSTER}; see tests/deploy/test_cluster.py",
    ("docs/kubernetes.md", "seriesQuery"): (
        "CI has no prometheus-adapter; tests/deploy/test_monitoring.py checks the metric's name"
    ),
    ("docs/testing.md", "tests.load.soak"): "it takes minutes; see tests/load/test_soak.py",
    ("docs/other-languages.md", "example-cpp"): (
        "tests/clients/test_examples.py builds and runs it, and one compilation is enough"
    ),
    ("docs/other-languages.md", "golang-go"): "it needs sudo; see tests/clients/test_examples.py",
    ("docs/other-languages.md", "ruby-grpc"): "it needs sudo; see tests/clients/test_examples.py",
    ("docs/video.md", "tests.benchmarks.video"): (
        "it measures for minutes; see tests/video/test_accuracy.py and tests/load/test_cameras.py"
    ),
    ("docs/page.md", "pytest"): "it is a test command",
    ("docs/python.md", "pip install"): f"{_INSTALLS}; see tests/clients/test_wheel.py",
}

# What takes the place of that text. The default address stands for the test's server.
ADAPTED = {
    ("docs/cli.md", "photo.jpg --model yolo11n "): (
        "photo.jpg --model yolo11n --server 127.0.0.1:50051 "
    ),
    ("docs/cli.md", "gpu-box:50051"): "127.0.0.1:50051",
    ("docs/cli.md", "--duration 30s"): "--duration 300ms --server 127.0.0.1:50051",
    ("docs/cli.md", "--rate 200"): "--rate 200 --requests 20 --server 127.0.0.1:50051",
    ("docs/kubernetes.md", "boxserve-headless.NAMESPACE.svc:50051"): "127.0.0.1:50051",
    ("docs/other-languages.md", "detect.sh street.jpg yolo11n"): (
        "detect.sh street.jpg yolo11n 127.0.0.1:50051"
    ),
}
