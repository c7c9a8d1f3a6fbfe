#!/usr/bin/env bash
# Usage: pack.sh BINARY FOLDER
# Writes a deb and an RPM of the binary into the folder.
set -euo pipefail
umask 022
binary=$(realpath "$1")
mkdir -p "$2"
output=$(realpath "$2")
cd "$(dirname "$0")/.."

version=$("$binary" --version | cut -d' ' -f2)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

packaging/notices.py >"$work/notices"

put() { install -D -m "$1" "$2" "$3"; }

# The two families differ only in where units and zsh's completions go.
stage() {
    local root=$1 units=$2 zsh=$3
    local share="$root/usr/share"
    put 755 "$binary" "$root/usr/bin/sdp-forwarder"
    put 644 packaging/sdp-forwarder.service "$root/$units/sdp-forwarder.service"
    put 644 packaging/config.yml "$root/etc/sdp-forwarder/config.yml"
    put 600 packaging/environment "$root/etc/sdp-forwarder/environment"
    "$binary" man | gzip -9n | put 644 /dev/stdin "$share/man/man1/sdp-forwarder.1.gz"
    "$binary" completions bash | put 644 /dev/stdin "$share/bash-completion/completions/sdp-forwarder"
    "$binary" completions fish | put 644 /dev/stdin "$share/fish/vendor_completions.d/sdp-forwarder.fish"
    "$binary" completions zsh | put 644 /dev/stdin "$share/zsh/$zsh/_sdp-forwarder"
    mkdir -p "$share/doc/sdp-forwarder"
    cp -R README.md CHANGELOG.md CONTRIBUTING.md docs config examples monitoring "$share/doc/sdp-forwarder"
    put 644 "$work/notices" "$share/doc/sdp-forwarder/THIRD-PARTY-NOTICES"
    chmod -R u=rwX,go=rX "$share/doc/sdp-forwarder"
}

case $(uname -m) in
x86_64) architecture=amd64 ;;
aarch64) architecture=arm64 ;;
*) architecture=$(dpkg --print-architecture) ;;
esac

stage "$work/deb" lib/systemd/system vendor-completions
size=$(du -sk "$work/deb" | cut -f1)
sed -e "s/@VERSION@/$version/; s/@ARCH@/$architecture/; s/@SIZE@/$size/" packaging/debian/control |
    put 644 /dev/stdin "$work/deb/DEBIAN/control"
install -m 644 packaging/debian/conffiles "$work/deb/DEBIAN"
install -m 755 packaging/debian/{postinst,prerm,postrm} "$work/deb/DEBIAN"
dpkg-deb --root-owner-group -Zxz --build "$work/deb" "$output/sdp-forwarder_${version}_$architecture.deb" >/dev/null

stage "$work/rpm" usr/lib/systemd/system site-functions
rpmbuild --quiet -bb packaging/sdp-forwarder.spec \
    --define "staged $work/rpm" --define "forwarder_version $version" \
    --define "_topdir $work/rpmbuild" --define "_dbpath $work/rpmdb" --define "_buildhost localhost" \
    --define "_rpmdir $output" --define '_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm'

ls -1 "$output"/sdp-forwarder[-_]"$version"*
