#!/usr/bin/env bash
# Builds the container image NAME from the packaged binary. It has that, its libraries, time zones and the
# certificates for fetching prices, and no shell. It needs no container engine, and a Debian 12 or later.
# usage: image.sh PACKAGE.deb|BINARY NAME >image.tar
set -euo pipefail
source=${1:?usage: image.sh PACKAGE.deb|BINARY NAME >image.tar}
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
case $source in
*.deb) dpkg-deb --fsys-tarfile "$source" | tar -xC "$root" ./usr/bin/ebbtide ;;
*) install -D --strip "$source" "$root/usr/bin/ebbtide" ;;
esac
ldd "$root/usr/bin/ebbtide" | grep -o '/[^ ]*' | xargs cp --parents --dereference -t "$root" /etc/ssl/certs/ca-certificates.crt
cp --parents --recursive /usr/share/zoneinfo "$root"
rm -rf "$root"/usr/share/zoneinfo/{localtime,posix,right}
"$(dirname "$0")/archive.sh" "$root" "${2:?give the image a name, like ebbtide:latest}" '["ebbtide"]'
