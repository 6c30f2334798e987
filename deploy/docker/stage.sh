#!/usr/bin/env bash
# Fills a new folder with what one of the images holds on top of its base.
#   stage.sh cpu|cuda DIR   the server that ./run build made, and its run-time libraries
#   stage.sh exporter DIR   boxserve-models, with its Python; the folder cannot be moved
set -euo pipefail
umask 022

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
root=$(realpath "$here/../..")
# shellcheck source=deploy/scripts/environment.sh
source "$root/deploy/scripts/environment.sh"

stage_server() {
  local flavor=$1 prefix=$2
  [[ -x $root/build/$flavor/bin/boxserve ]] || die "first run: BOXSERVE_FLAVOR=$flavor ./run build"
  enter_environment "$flavor"
  cmake --install "$root/build/$flavor" --component server --prefix "$prefix" --strip
  python "$root/deploy/scripts/copy_libraries.py" "$CONDA_PREFIX" "$prefix"
  # Nearly all of the debugging symbols are in these. Each may be a hard link into the environment,
  # so it is replaced rather than changed.
  local library
  for library in "$prefix"/lib/lib{torch_cpu,rav1e,stdc++,grpc}.so*; do
    [[ ! -L $library ]] || continue
    x86_64-conda-linux-gnu-strip "$library" -o "$library.stripped"
    mv "$library.stripped" "$library"
  done
  install "$here/healthcheck.sh" "$prefix/bin/boxserve-healthcheck"
}

stage_exporter() {
  local prefix=$1 specs
  # conda-forge's PyTorch for the CPU is gigabytes smaller than PyPI's, which brings CUDA.
  mapfile -t specs < <(grep -hE '^(python|pytorch|torchvision|uv)=' "$specs_dir"/{build,cpu}.txt)
  MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$cache_dir/mamba} "$(find_installer)" create --yes --quiet \
    --prefix "$prefix" --override-channels --channel conda-forge "${specs[@]}"
  # From a copy, since building the wheel writes beside its source.
  cp -r "$root/clients/python" "$prefix/source"
  UV_CACHE_DIR=${UV_CACHE_DIR:-$cache_dir/uv} "$prefix/bin/uv" pip install --quiet \
    --python "$prefix/bin/python" "$prefix/source[export]"
  rm -r "${prefix:?}"/{source,include,bin/uv,bin/uvx}
}

(($# == 2)) || die "usage: stage.sh cpu|cuda|exporter DIR"
[[ ! -e $2 ]] || die "$2 exists; name a new folder."
case $1 in
  cpu | cuda) stage_server "$1" "$(realpath -m "$2")" ;;
  exporter) stage_exporter "$(realpath -m "$2")" ;;
  *) die "'$1' is not cpu, cuda or exporter." ;;
esac
