#!/bin/sh
# Makes a Debian with systemd for QEMU: DIR/disk, DIR/kernel and DIR/initrd. Root logs in with DIR/key.
# It needs root and debootstrap.
# usage: image.sh DIR
set -eu
out=${1:?usage: image.sh DIR}
[ ! -e "$out/disk" ] || exit 0
root=$out/root
mkdir -p "$out"
debootstrap --variant=minbase --include=systemd-sysv,udev,dbus,kmod,procps,openssh-server,linux-image-cloud-amd64 bookworm "$root"
cp "$root"/boot/vmlinuz-* "$out/kernel"
cp "$root"/boot/initrd.img-* "$out/initrd"

ssh-keygen -q -t ed25519 -N '' -f "$out/key"
install -D -m 600 "$out/key.pub" "$root/root/.ssh/authorized_keys"
chroot "$root" useradd --create-home user
# Each machine gets its name from the kernel's command line, and its address in the cluster from its name.
rm "$root/etc/hostname"
printf '127.0.0.1 localhost\n192.0.2.1 head\n192.0.2.2 n1\n' >"$root/etc/hosts"
networks=$root/etc/systemd/network
printf '[Match]\nName=eth0\n[Network]\nAddress=10.0.2.15/24\nLinkLocalAddressing=no\n' >"$networks/ssh.network"
grep 192 "$root/etc/hosts" | while read -r address name; do
  printf '[Match]\nName=eth1\nHost=%s\n[Network]\nAddress=%s/24\nLinkLocalAddressing=no\n' "$name" "$address" >"$networks/$name.network"
done
chroot "$root" systemctl enable systemd-networkd
: >"$root/etc/machine-id"

# No mirror will be in reach for what a package recommends.
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/* "$root"/boot/*
mkfs.ext4 -q -d "$root" "$out/draft" 4G
rm -rf --one-file-system "$root"
mv "$out/draft" "$out/disk"
