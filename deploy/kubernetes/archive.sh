#!/usr/bin/env bash
# Packs a folder as an image of one layer, for `docker load`, `podman load`, `skopeo` or `ctr images import`.
# usage: archive.sh DIR NAME ENTRYPOINT_AS_JSON >image.tar
set -euo pipefail
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
tar -cf "$stage/layer.tar" -C "$1" --owner=0 --group=0 --mode=a+rX --sort=name --mtime=@0 .
cat >"$stage/config.json" <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Entrypoint": $3, "Env": ["PATH=/usr/bin"], "User": "65534"},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$stage/layer.tar" | cut -d ' ' -f 1)"]}}
END
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$2\"], \"Layers\": [\"layer.tar\"]}]" >"$stage/manifest.json"
tar -cC "$stage" manifest.json config.json layer.tar
