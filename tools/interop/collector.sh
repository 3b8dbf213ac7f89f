#!/bin/sh
# Builds the OpenTelemetry Collector's HEC and OTLP receivers, to which test/interop delivers.
set -eu
top=$(cd "$(dirname "$0")/../.." && pwd)
"${GO:-go}" build -C "$top/test/interop/testdata/collector" -buildvcs=false -o "$top/.cache/collector" .
