#!/bin/sh
# Prints scheduler.yaml, which is the chart without its service and its kinds of object. It needs helm.
set -eu
cat <<'END'
# Two replicas of `ebbtide steer kubernetes`, with only the rights that it uses. Set the image before you apply this.
# For prices, make a ConfigMap `ebbtide` with a cluster.toml, and add --cluster=/etc/ebbtide/cluster.toml.
# manifest.sh writes this file from the chart.
apiVersion: v1
kind: Namespace
metadata: { name: ebbtide-system }
END
helm template ebbtide "$(dirname "$0")/chart" --namespace ebbtide-system --set serve=false,kaiObjects=false | grep -v -e '^# Source' -e '^$'
