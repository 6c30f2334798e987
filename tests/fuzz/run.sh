#!/usr/bin/env bash
# Fuzzes with libFuzzer, AddressSanitizer and UBSan: tests/fuzz/run.sh [SECONDS [image|request|onnx]...]
# Whatever breaks a promise is left in build/fuzz. Once it is mended, add it to a test.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
# shellcheck source=deploy/scripts/environment.sh
source "$root/deploy/scripts/environment.sh"

seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]})) || targets=(image request onnx)

want_development_tools
ensure_python
ensure_conda fuzz
enter_environment cpu
cd "$root"

# The libraries were built by GCC, whose names for templates later versions of clang do not share.
flags="-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -gline-tables-only"
cmake --preset cpu -B build/fuzz --log-level=WARNING -DBOXSERVE_FUZZ=ON \
  -DCMAKE_CXX_COMPILER="$envs_dir/fuzz/bin/clang++" -DCMAKE_CXX_FLAGS="$flags -fclang-abi-compat=17" \
  -DCMAKE_EXE_LINKER_FLAGS="--sysroot=$("$CXX" -print-sysroot)"
cmake --build build/fuzz --target "${targets[@]/%/_fuzzer}"

for target in "${targets[@]}"; do
  mkdir -p "build/fuzz/corpus/$target"
  most_mb=256
  if [[ $target == onnx ]]; then
    python -m tests.fuzz.onnx_seeds build/fuzz/corpus/onnx
    most_mb=4096 # The importer's own caps are what is being tried.
  fi
  "build/fuzz/bin/${target}_fuzzer" -max_total_time="$seconds" -max_len=8192 -timeout=20 \
    -malloc_limit_mb="$most_mb" -rss_limit_mb=6144 -print_final_stats=1 -artifact_prefix="build/fuzz/$target-" \
    "build/fuzz/corpus/$target" "tests/fuzz/corpus/$target"
done
