#!/bin/sh
# Runs after an installation or an upgrade. Running jobs go on.
set -e
if command -v systemd-sysusers >/dev/null; then systemd-sysusers ebbtide.conf; fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart ebbtide-controller ebbtide-agent ebbtide-steering || true
fi
