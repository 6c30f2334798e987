#!/usr/bin/env bash
# Proves the whole server on a GPU host that has only pip's PyTorch. See docs/gpu-testing.md.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
# shellcheck source=deploy/scripts/environment.sh
source "$root/deploy/scripts/environment.sh"

readonly pack=build/gpu-pack.tar.gz
readonly requirements=tests/gpu/host/requirements.txt
readonly host_python=$cache_dir/gpu-host/python

usage() {
  cat <<TEXT
Usage: tests/gpu/run.sh [COMMAND] [--out DIR] [--only STEP,...] [--minutes N]

  pack       where ./run works: build the server against pip's PyTorch, and write $pack
  rehearse   there too: run every step on the CPU from the pack, with the checkout hidden
  (nothing)  on the GPU host, given this checkout and the pack: check and time the server
  faults     on the GPU host: poison the GPU under load, and run compute-sanitizer

  --out      the folder for logs and the summary (default: build/gpu-results)
  --only     run just these steps
  --minutes  the time that the steps share (default: 9.5; 30 in a rehearsal)

pack needs nvcc 13 and BOXSERVE_TEST_DATA. CUDAARCHS names the GPU architectures (default: 90).
On the host, PYTHON names the interpreter that has PyTorch (default: python3).
TEXT
}

# Outside the checkout, since it takes gigabytes and every clone can share it.
install_host_python() {
  local wanted
  wanted=$(sha256sum <"$requirements")
  if is_current "$host_python/.digest" "$wanted"; then return; fi
  say "Installing the GPU host's Python packages into $host_python"
  # From the system's Python, since a rehearsal hides the environment's.
  [[ -x $host_python/bin/pip ]] || "${PYTHON:-python3}" -m venv "$host_python"
  "$host_python/bin/pip" install --quiet --requirement "$requirements"
  echo "$wanted" >"$host_python/.digest"
}

make_pack() {
  cd "$root"
  local nvcc wheel build=build/gpu-host
  nvcc=$(command -v nvcc) || die "pack needs CUDA 13's nvcc on the PATH."
  [[ -d ${BOXSERVE_TEST_DATA:-} ]] || die "pack needs BOXSERVE_TEST_DATA, for models and photos."
  rm -f "$pack"
  install_host_python
  wheel=$(realpath "$host_python"/lib/python3*/site-packages/torch)
  want_development_tools
  ensure_python
  enter_environment cpu

  cmake --preset cpu -B "$build" --fresh --log-level=WARNING \
    -DCMAKE_PROJECT_INCLUDE="$root/tests/gpu/host/wheel.cmake" -DWHEEL="$wheel" \
    -DBOXSERVE_AVIF=OFF -DBOXSERVE_DRAW=OFF \
    -DBOXSERVE_CUDA=ON -DBOXSERVE_CUDA_ARCHITECTURES="${CUDAARCHS:-90}" \
    -DCMAKE_CUDA_COMPILER="$nvcc" -DCMAKE_CUDA_COMPILER_LAUNCHER=ccache \
    -DCMAKE_CUDA_HOST_COMPILER="$CXX"
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    --target boxserve boxserve_bridge
  python -m tests.gpu.pack "$build" "$wheel" "$pack"
}

require_pack() {
  [[ -f $root/$pack ]] || die "$pack is missing. Make it with 'tests/gpu/run.sh pack', and bring it."
}

# run_steps SUITE [FLAG...]
run_steps() {
  require_pack
  unpacked=$(mktemp --directory)
  trap 'rm -rf "$unpacked"' EXIT
  tar --extract --file "$root/$pack" --directory "$unpacked" --no-same-owner
  # Ahead of the working directory, which may be another checkout.
  export PYTHONSAFEPATH=1
  PYTHONPATH=$root:$root/clients/python/src "${PYTHON:-python3}" -m tests.gpu.driver "$unpacked" "$@"
}

# Runs a copy of what would travel, where the checkout and conda's packages look like empty folders.
rehearse() {
  require_pack
  (cd "$root" && install_host_python)
  copy=$(mktemp --directory)
  trap 'rm -rf "$copy"' EXIT
  (cd "$root" && git ls-files -z --cached --others --exclude-standard && printf '%s\0' "$pack") |
    tar --create --directory "$root" --null --files-from - --ignore-failed-read |
    tar --extract --directory "$copy"

  local out=$root/build/gpu-results flags=() status=0
  while (($#)); do
    if [[ $1 == --out ]]; then out=${2:?--out needs a folder} && shift; else flags+=("$1"); fi
    shift
  done
  # shellcheck disable=SC2016  # The inner shell expands these.
  local hide_then_run='
    while [[ $1 != -- ]]; do
      if [[ -d $1 ]]; then mount --types tmpfs hidden "$1"; fi
      shift
    done
    exec "${@:2}"'
  env --ignore-environment --chdir "$copy" HOME="$copy" PATH=/usr/bin:/bin \
    PYTHON="$host_python/bin/python" \
    unshare --map-root-user --mount bash -ec "$hide_then_run" hide \
    "$envs_dir" "$root" "${MAMBA_ROOT_PREFIX:-$cache_dir/mamba}" -- \
    tests/gpu/run.sh all --rehearse cpu --minutes 30 --out results "${flags[@]}" || status=$?
  if [[ -d $copy/results ]]; then
    mkdir -p "$out"
    cp "$copy"/results/* "$out"
    say "The logs are in $out"
  fi
  return "$status"
}

case ${1:-} in
  pack) make_pack ;;
  rehearse) rehearse "${@:2}" ;;
  faults | all) run_steps "$@" ;;
  help | -h | --help) usage ;;
  "" | --*) run_steps serving "$@" ;;
  *)
    usage >&2
    exit 2
    ;;
esac
