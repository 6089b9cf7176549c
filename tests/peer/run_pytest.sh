#!/usr/bin/env bash
# Runs one pytest file as a Bazel test.
set -euo pipefail
: "${TENON_PYTHON:?these tests need ./bazelw test --config=peers}"
export ORT_DISABLE_TELEMETRY=1 HF_HOME=$TEST_TMPDIR/hub PYTHONPATH=$PWD/tests/peer
TENON_LIBRARY=$PWD/libtenon.so exec "$TENON_PYTHON" -B -m pytest -q -p no:cacheprovider \
  --junitxml="$XML_OUTPUT_FILE" "$@"
