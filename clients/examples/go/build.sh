#!/usr/bin/env bash
# Generates the Go messages and stub, and builds detect.go into a folder, with Debian's Go libraries.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
out=$(realpath -m "${1:?Usage: build.sh FOLDER}")
mkdir -p "$out/src/example"
# The proto names no Go package, so this does.
package="Mboxserve/v1/detection.proto=boxserve/v1;boxservev1"
protoc -I "$here/../../../proto" --go_out="$package:$out/src/example" \
  --go-grpc_out="$package:$out/src/example" boxserve/v1/detection.proto
CGO_ENABLED=0 GO111MODULE=off GOPATH=$out:/usr/share/gocode go build -o "$out/detect" "$here/detect.go"
