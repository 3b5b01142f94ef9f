#!/bin/sh
# Runs before a removal, which dpkg calls "remove" and rpm calls "0". The cluster's state stays.
if [ "$1" = remove ] || [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now ebbtide-agent ebbtide-controller ebbtide-steering || true
    systemctl stop ebbtide-jobs || true
fi
