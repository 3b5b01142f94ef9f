#!/usr/bin/env bash
# Installs the packages in DIR, and this repository's last commit by `cargo install --git`, and replays with each
# outside the checkout. SYSTEM is a Debian from rigs/slurm/debian.sh, which is changed. It needs root, or sudo.
# usage: check.sh DIR SYSTEM [OPTION OF CARGO INSTALL]...
set -euxo pipefail
packages=$(realpath -e "${1:?usage: check.sh DIR SYSTEM [OPTION OF CARGO INSTALL]...}")
system=$(realpath -e "$2")
repository=$(realpath "$(dirname "$0")/../..")
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
scratch=$(mktemp -d)
trap '"${as_root[@]}" rm -rf "$scratch"' EXIT
cd "$scratch"

# usage: replay COMMAND...
replay() {
    "$@" demo --write-inputs example >/dev/null
    "$@" replay example/demo-jobs.txt --prices example/demo-prices.csv | grep planner
    "${as_root[@]}" rm -rf example
}

inside=("${as_root[@]}" chroot "$system" env --chdir=/tmp)
"${as_root[@]}" cp "$packages"/*.deb "$system/tmp"
"${inside[@]}" sh -c 'dpkg --install ebbtide_*.deb'
replay "${inside[@]}" ebbtide
"${inside[@]}" test -s /usr/share/man/man1/ebbtide-replay.1.gz
"${inside[@]}" bash -c '. /usr/share/bash-completion/completions/ebbtide && complete -p ebbtide && ! complete -p sbatch'
# Slurm keeps its commands until it is removed.
"${inside[@]}" sh -c '! dpkg --install ebbtide-commands_*.deb && dpkg --search /usr/bin/sbatch | grep slurm-client'
"${inside[@]}" sh -c 'dpkg --remove --force-depends slurm-client && dpkg --install ebbtide-commands_*.deb'
"${inside[@]}" sh -c 'test /usr/bin/sbatch -ef /usr/bin/ebbtide && test -s /usr/share/man/man1/sbatch.1.gz'

"${as_root[@]}" rpm --root "$scratch/rpm" --install --nodeps --noscripts "$packages"/*.rpm
replay rpm/usr/bin/ebbtide
test rpm/usr/bin/sbatch -ef rpm/usr/bin/ebbtide
test -s rpm/usr/lib/systemd/system/ebbtide-agent.service

python3 -m venv python
python/bin/pip install --quiet --disable-pip-version-check "$packages"/*.whl
replay python/bin/ebbtide
python/bin/python -c 'import ebbtide'

cargo install --quiet --locked --git "file://$repository" --root cargo "${@:3}" ebbtide
replay cargo/bin/ebbtide
