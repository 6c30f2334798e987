#!/usr/bin/env bash
# The steps of a release that publish nothing, so that they can be tried anywhere.
#   release.sh check-tag TAG                       fails unless TAG is v and the version
#   release.sh image cpu|cuda|exporter REPOSITORY  builds and starts it, tagged as the chart expects
#   release.sh nodes DIR PUBLISHER SOURCE_URL      lays out DIR/ComfyUI-boxserve for the Comfy Registry
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
version=$(PYTHONPATH=$root/deploy/scripts python3 -B -c 'import package; print(package.version())')

die() {
  printf 'release: %s\n' "$*" >&2
  exit 1
}

check_tag() {
  [[ $1 == "v$version" ]] || die "the tag is $1, but the source's version is $version. Tag it v$version."
}

build_image() {
  local kind=$1 name=${2,,}:$version-$1 flags trial
  case $kind in
    cpu | cuda) flags=(--target server --build-arg "FLAVOR=$kind") trial=--version ;;
    exporter) flags=(--target exporter) trial=list ;;
    *) die "'$kind' is not cpu, cuda or exporter." ;;
  esac
  docker build --file "$root/deploy/docker/Dockerfile" "${flags[@]}" --tag "$name" "$root"
  docker run --rm "$name" "$trial"
}

lay_out_nodes() {
  local folder=$1 publisher=$2 source=$3
  python3 "$root/clients/comfyui/build_zip.py" "$folder/nodes.zip"
  python3 -m zipfile --extract "$folder/nodes.zip" "$folder"
  # [tool.comfy] is the file's last table.
  printf 'PublisherId = "%s"\n\n[project.urls]\nRepository = "%s"\n' "$publisher" "$source" \
    >>"$folder/ComfyUI-boxserve/pyproject.toml"
}

case "${1:-} $#" in
  "check-tag 2") check_tag "$2" ;;
  "image 3") build_image "$2" "$3" ;;
  "nodes 4") lay_out_nodes "$2" "$3" "$4" ;;
  *) die "usage: release.sh check-tag TAG | image KIND REPOSITORY | nodes DIR PUBLISHER SOURCE_URL" ;;
esac
