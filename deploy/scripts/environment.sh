# shellcheck shell=bash
# Creates and enters the conda-forge environments under .env/. Sourced by ./run, which sets $root.
: "${root:?}"

readonly micromamba_release=2.3.3-0
readonly specs_dir=$root/deploy/environments
readonly cache_dir=${BOXSERVE_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/boxserve}
envs_dir=$(realpath -m "$root/.env")

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'run: %s\n' "$*" >&2
  exit 1
}

download() {
  if command -v curl >/dev/null; then
    curl --fail --location --retry 3 --progress-bar --output "$2" "$1"
  elif command -v wget >/dev/null; then
    wget --quiet --show-progress --output-document "$2" "$1"
  else
    die "found neither curl nor wget. Install one of them, or micromamba."
  fi
}

fetch_micromamba() {
  local target=$1
  local releases=${BOXSERVE_MICROMAMBA_RELEASES:-https://github.com/mamba-org/micromamba-releases/releases/download}
  local address=$releases/$micromamba_release/micromamba-linux-64
  say "Downloading micromamba $micromamba_release"
  mkdir -p "$(dirname "$target")"
  if ! download "$address" "$target.part" || ! download "$address.sha256" "$target.sha256"; then
    die "could not download $address. Install micromamba, mamba or conda, then run again."
  fi
  local expected actual
  expected=$(awk '{ print $1; exit }' "$target.sha256")
  actual=$(sha256sum "$target.part" | cut -d ' ' -f 1)
  if [[ $actual != "$expected" ]]; then
    rm -f "$target.part"
    die "the checksum of micromamba is $actual, but its makers publish $expected. Run again to retry."
  fi
  chmod +x "$target.part"
  mv "$target.part" "$target"
}

find_installer() {
  local candidate
  # A shell that was set up for conda has a function by that name, and the program in these variables.
  for candidate in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
    if [[ -n $candidate ]] && type -P "$candidate"; then return; fi
  done
  local own=$envs_dir/bin/micromamba
  [[ -x $own ]] || fetch_micromamba "$own" >&2
  echo "$own"
}

# The environment's own path is part of the digest because conda writes it into the files.
digest() { { echo "$envs_dir" && cat "$@"; } | sha256sum | cut -d ' ' -f 1; }

is_current() { [[ -f $1 && $(<"$1") == "$2" ]]; }

# Test tools and linters join the CPU environment when a command first needs them, and then stay.
want_development_tools() { mkdir -p "$envs_dir" && : >"$envs_dir/development"; }

has_development_tools() { [[ -e $envs_dir/development ]]; }

install_conda_packages() {
  local flavor=$1 prefix=$envs_dir/$1
  local lists=("$specs_dir/build.txt" "$specs_dir/$flavor.txt")
  [[ $flavor != deploy ]] || lists=("$specs_dir/deploy.txt")
  if [[ $flavor == cpu ]] && has_development_tools; then lists+=("$specs_dir/cpu-development.txt"); fi
  local stamp=$prefix/.conda-digest wanted
  wanted=$(digest "${lists[@]}")
  if is_current "$stamp" "$wanted"; then return; fi

  local installer specs verb=install
  installer=$(find_installer)
  mapfile -t specs < <(grep -hEv '^(#|$)' "${lists[@]}")
  # Without a stamp the last attempt was cut short, or the checkout has moved. Its downloads are
  # still in the installer's cache, so starting over costs only the linking.
  if [[ ! -f $stamp ]] || ! is_current "$prefix/.location" "$prefix"; then
    rm -rf "$prefix"
    verb=create
  fi
  rm -f "$stamp"
  say "Installing the $flavor environment into .env/$flavor"
  CONDA_OVERRIDE_CUDA=12.9 MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$cache_dir/mamba} \
    "$installer" "$verb" --yes --prefix "$prefix" --override-channels --channel conda-forge "${specs[@]}" >&2 ||
    die "the $flavor environment could not be installed. Run again to resume."
  # The compiler's copy of glibc has every locale: 200 MB that no build reads.
  rm -rf "$prefix/x86_64-conda-linux-gnu/sysroot/usr/lib64/locale"
  echo "$prefix" >"$prefix/.location"
  echo "$wanted" >"$stamp"
}

install_python_packages() {
  local prefix=$envs_dir/cpu lists=("$specs_dir/python.txt")
  if has_development_tools; then lists+=("$specs_dir/python-development.txt"); fi
  local stamp=$prefix/.python-digest wanted
  wanted=$(digest "${lists[@]}")
  if is_current "$stamp" "$wanted"; then return; fi

  say "Installing the Python packages"
  UV_CACHE_DIR=${UV_CACHE_DIR:-$cache_dir/uv} "$prefix/bin/uv" pip install \
    --python "$prefix/bin/python" "${lists[@]/#/--requirements=}" >&2 ||
    die "the Python packages could not be installed. Run again to resume."
  local program
  for program in models video; do
    printf '#!/bin/sh\nexec python -m boxserve.%s "$@"\n' "$program" >"$prefix/bin/boxserve-$program"
    chmod +x "$prefix/bin/boxserve-$program"
  done
  echo "$wanted" >"$stamp"
}

# Runs a set-up step under a lock, so that two terminals do not install over each other.
locked() {
  local name=$1
  shift
  mkdir -p "$envs_dir"
  (
    flock 9
    "$@"
  ) 9>"$envs_dir/$name.lock"
}

ensure_conda() { locked "$1" install_conda_packages "$1"; }

ensure_python() {
  ensure_conda cpu
  locked python install_python_packages
}

# Sets what conda's activation scripts would, less their compiler flags and their second of delay.
enter_environment() {
  local flavor=$1 prefix=$envs_dir/$1
  export CONDA_PREFIX=$prefix CMAKE_PREFIX_PATH=$prefix
  export PATH=$root/build/$flavor/bin:$prefix/bin:$PATH
  export CC=$prefix/bin/x86_64-conda-linux-gnu-gcc CXX=$prefix/bin/x86_64-conda-linux-gnu-g++
  export PYTHONPATH=$root/clients/python/src PYTHONNOUSERSITE=1
  unset PYTHONHOME CFLAGS CXXFLAGS CPPFLAGS LDFLAGS
  export BOXSERVE_CACHE_DIR=$cache_dir
  # Keyed by content and relative path, so that every clone shares the objects.
  export CCACHE_DIR=$cache_dir/ccache CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
  export CCACHE_COMPILERCHECK='%compiler% --version'
}
