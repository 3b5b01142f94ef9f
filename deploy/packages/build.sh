#!/usr/bin/env bash
# Builds a .deb, an .rpm and a wheel into DIR. They have every feature, and need only glibc 2.28.
# It needs dpkg-deb, rpmbuild, objdump and `pip install cargo-zigbuild maturin wheel ziglang`.
# With a BINARY it packs that, for the glibc that it was built with, and an unoptimised Python module.
# usage: build.sh DIR [BINARY]
set -euo pipefail
umask 022
mkdir -p "${1:?usage: build.sh DIR [BINARY]}"
out=$(realpath "$1")
binary=${2:+$(realpath -e "$2")}
cd "$(dirname "$0")/../.."
here=$PWD/deploy/packages
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
target=$(uname -m)-unknown-linux-gnu

module=(--profile dev)
if [ -z "$binary" ]; then
    cargo zigbuild --release --locked --target "$target.2.28" --features kube,learn,openadr
    binary=${CARGO_TARGET_DIR:-target}/$target/release/ebbtide
    module=(--zig --compatibility manylinux_2_28)
fi
version=$("$binary" --version | cut -d ' ' -f 2)
glibc=$(objdump -T "$binary" | grep -o 'GLIBC_[0-9.]*' | cut -d _ -f 2 | sort -V | tail -n 1)

# Slurm's names are in a package of their own, so that a site which steers Slurm keeps Slurm's.
main=$stage/ebbtide
commands=$stage/ebbtide-commands

# usage: add_help ROOT PROGRAM
add_help() {
    local share=$1/usr/share
    mkdir -p "$share"/{man/man1,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
    find "$stage/manual" \( -name "$2.1.gz" -o -name "$2-*" \) -exec cp {} "$share/man/man1" \;
    "$binary" completions bash "$2" >"$share/bash-completion/completions/$2"
    "$binary" completions zsh "$2" >"$share/zsh/site-functions/_$2"
    "$binary" completions fish "$2" >"$share/fish/vendor_completions.d/$2.fish"
}

lay_out() {
    install -D --strip "$binary" "$main/usr/bin/ebbtide"
    install -D -m 644 -t "$main/usr/lib/systemd/system" deploy/systemd/*
    install -D -m 644 "$here/sysusers.conf" "$main/usr/lib/sysusers.d/ebbtide.conf"
    install -D -m 644 "$here/needrestart.conf" "$main/etc/needrestart/conf.d/ebbtide.conf"
    # They may come to hold a token or a password.
    install -D -m 600 -t "$main/etc/ebbtide" "$here"/etc/*
    install -D -m 644 -t "$main/usr/share/ebbtide" deploy/monitoring/{alerts.yaml,grafana.json}
    install -D -m 644 -t "$main/usr/share/doc/ebbtide" README.md CHANGELOG.md LICENSE
    cp -r docs "$main/usr/share/doc/ebbtide"
    "$binary" manual "$stage/manual"
    gzip -9n "$stage/manual"/*
    add_help "$main" ebbtide

    "$binary" link "$commands/usr/bin"
    for link in "$commands/usr/bin"/*; do
        ln -sf ebbtide "$link"
        add_help "$commands" "${link##*/}"
    done
}

# usage: pack_deb NAME FIELDS
pack_deb() {
    local root=$stage/$1
    mkdir -p "$root/DEBIAN"
    cat >"$root/DEBIAN/control" <<END
Package: $1
Version: $version
Architecture: $(dpkg --print-architecture)
Section: admin
Priority: optional
Maintainer: ${MAINTAINER:-The ebbtide project}
Installed-Size: $(du -sk "$root" | cut -f 1)
$2
END
    dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$out"
}

pack_debs() {
    install -D "$here/installed.sh" "$main/DEBIAN/postinst"
    install -D "$here/removing.sh" "$main/DEBIAN/prerm"
    find "$main/etc" -type f -printf '/etc/%P\n' >"$main/DEBIAN/conffiles"
    pack_deb ebbtide "Depends: libc6 (>= $glibc), libgcc-s1 | libgcc1
Recommends: ca-certificates
Description: cluster scheduler that knows what computing costs
 It replays a job log against a tariff, steers Slurm or Kubernetes, and runs
 jobs itself."
    pack_deb ebbtide-commands "Depends: ebbtide (= $version)
Conflicts: slurm-client, slurm-smd-client
Description: commands of Slurm and CraneSched, for a cluster that ebbtide runs
 It has sbatch, srun, squeue and the others. A site that steers its own Slurm
 does not need it."
}

pack_rpms() {
    for root in "$main" "$commands"; do
        find "$root" ! -type d -printf '/%P\n' | sed 's|^/etc|%config(noreplace) &|' >"$root.files"
    done
    rpmbuild --quiet -bb "$here/ebbtide.spec" --define "_topdir $stage/rpm" --define "_sourcedir $here" \
        --define "staged $stage" --define "version_built $version"
    cp "$stage"/rpm/RPMS/*/*.rpm "$out"
}

pack_wheel() {
    maturin build --manifest-path python/Cargo.toml --locked "${module[@]}" --out "$stage"
    wheel unpack --dest "$stage/wheel" "$stage"/*.whl
    install -D "$main/usr/bin/ebbtide" "$stage/wheel/ebbtide-$version/ebbtide-$version.data/scripts/ebbtide"
    wheel pack --dest-dir "$out" "$stage/wheel/ebbtide-$version"
}

lay_out
pack_rpms
pack_debs
pack_wheel
