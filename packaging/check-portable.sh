#!/usr/bin/env bash
# Usage: check-portable.sh BINARY GLIBC_VERSION
# Fails if the binary needs a newer glibc, or any library but those of glibc and Kerberos.
set -euo pipefail
export LC_ALL=C
binary=$1
allowed=$2

libraries=$(readelf --wide --dynamic "$binary" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p')
newest=$(readelf --wide --version-info "$binary" | grep -o 'GLIBC_[0-9A-Z_.]*' | sort -V | tail -1)
newest=${newest#GLIBC_}

status=0
for library in $libraries; do
    if [[ ! $library =~ ^(lib(c|m|dl|pthread|rt|resolv|util|gssapi_krb5)\.so|ld-linux) ]]; then
        echo "$binary needs $library, which is not part of glibc" >&2
        status=1
    fi
done
if [[ $(printf '%s\n' "$newest" "$allowed" | sort -V | tail -1) != "$allowed" ]]; then
    echo "$binary needs glibc $newest, which is newer than $allowed" >&2
    status=1
fi
if [[ $status == 0 ]]; then
    echo "$binary needs glibc $newest and only these libraries: ${libraries//$'\n'/ }"
fi
exit $status
