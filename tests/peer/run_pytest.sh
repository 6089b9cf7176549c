#!/usr/bin/env bash
# Runs one pytest file as a Bazel test.
set -euo pipefail
: "${TENON_PYTHON:?these tests need ./bazelw test --config=peers}"
if [[ ${TENON_OFF_NETWORK:-} == 1 ]]; then
  TENON_OFF_NETWORK=entered exec unshare --map-root-user --net "$0" "$@"
elif [[ ${TENON_OFF_NETWORK:-} == entered ]]; then
  # Brings loopback up, without needing iproute2.
  "$TENON_PYTHON" -c 'import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'
fi
export ORT_DISABLE_TELEMETRY=1 HF_HOME=$TEST_TMPDIR/hub PYTHONPATH=$PWD/tests/peer
TENON_LIBRARY=$PWD/libtenon.so exec "$TENON_PYTHON" -B -m pytest -q -p no:cacheprovider \
  --junitxml="$XML_OUTPUT_FILE" "$@"
