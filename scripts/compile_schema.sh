#!/usr/bin/env bash
# Compiles caffe.proto into the descriptor that the package loads, so that users need no protoc.
EXTRAS=dev
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
cd "$ROOT/converters/formats"
exec "$PYTHON" -m grpc_tools.protoc -I. --descriptor_set_out=caffe.desc caffe.proto
