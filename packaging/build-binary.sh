#!/usr/bin/env bash
# Builds a binary that runs on RHEL 8, whatever this machine is, and prints its path.
# Zig supplies the old glibc's headers and symbols. Every other library but Kerberos is linked in.
set -euo pipefail
cd "$(dirname "$0")/.."

glibc=2.28
target="$(uname -m)-unknown-linux-gnu"
tools="$PWD/target/package-tools"

if [[ ! -x "$tools/bin/cargo-zigbuild" ]]; then
    echo "Installing Zig and cargo-zigbuild from PyPI into $tools" >&2
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet ziglang==0.14.1 cargo-zigbuild==0.24.0 >&2
fi
zig_folder=$("$tools/bin/python" -c 'import ziglang; print(ziglang.__path__[0])')

# The newest Kerberos in a crate is years old, so the host's is used, which gets its fixes. This
# folder takes that crate's place. Cyrus SASL's crate insists on the archives, which are empty.
kerberos="$tools/kerberos"
mkdir -p "$kerberos/include" "$kerberos/lib"
cp -RL /usr/include/gssapi /usr/include/gssapi.h "$kerberos/include"
cp -L "$(cc -print-file-name=libgssapi_krb5.so)" "$kerberos/lib"
for name in gssapi_krb5 krb5 k5crypto com_err krb5support; do
    ar rc "$kerberos/lib/lib$name.a"
done

# Cyrus SASL and librdkafka read CC, not the variable that cargo-zigbuild sets. The first is
# older than the compiler, and its configure script needs C's old leniency.
cat >"$tools/cc" <<WRAPPER
#!/bin/sh
exec "$zig_folder/zig" cc -target $(uname -m)-linux-gnu.$glibc -O2 -g0 -fno-sanitize=undefined "\$@" -w \\
    -Wno-implicit-function-declaration -Wno-implicit-int -Wno-incompatible-function-pointer-types
WRAPPER
chmod +x "$tools/cc"

# Zig turns 512-bit registers off, even in the functions that OpenSSL picks at run time.
export CFLAGS_x86_64_unknown_linux_gnu=-mevex512

# An empty search path keeps pkg-config from offering this machine's libraries.
PATH="$tools/bin:$zig_folder:$PATH" CARGO_ZIGBUILD_ZIG_PATH="$zig_folder/zig" \
    RUSTFLAGS="-Clink-arg=$kerberos/lib/libgssapi_krb5.so" \
    CC="$tools/cc" PKG_CONFIG_LIBDIR="$tools/none" \
    cargo zigbuild --locked --release --keep-going --target-dir target --target "$target.$glibc" \
    --config "target.$target.krb5-src.root=\"$kerberos\"" --config 'profile.release.lto="thin"' \
    --features vendored --bin sdp-forwarder >&2

binary="target/$target/release/sdp-forwarder"
packaging/check-portable.sh "$binary" "$glibc" >&2
echo "$binary"
