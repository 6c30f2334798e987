#!/usr/bin/env bash
# Prints the DetectResponse as JSON. grpcurl learns the API from the server, by reflection.
set -euo pipefail

image=${1:?Usage: detect.sh IMAGE [MODEL [HOST:PORT]]}
model=${2:-}
address=${3:-127.0.0.1:50051}

model=${model//\\/\\\\}
encoded=$(base64 <"$image" | tr -d '\n')
# The request goes through standard input, because an image is too long for an argument.
printf '{"model": "%s", "encoded_image": "%s"}' "${model//\"/\\\"}" "$encoded" |
  grpcurl -plaintext -emit-defaults -max-time 60 -max-msg-sz 268435456 -d @ \
    "$address" boxserve.v1.DetectionService/Detect
