#!/usr/bin/env bash
# Builds the C library, and installs it with its header, pkg-config file and CMake package. Linux only.
set -euo pipefail

if [[ $# -ne 1 || $1 == -* || -z $1 ]]; then
    echo "usage: [DESTDIR=STAGING] $0 PREFIX" >&2
    exit 2
fi
here=$(dirname "$(realpath "$0")")
prefix=$(realpath -ms "$1")
root=${DESTDIR:-}$prefix
target=${CARGO_TARGET_DIR:-$here/../../target}

cargo build --release --manifest-path "$here/Cargo.toml" --target-dir "$target"

install -Dm644 "$here/include/oplane.h" "$root/include/oplane.h"
install -Dm644 "$target/release/liboplane_c.a" "$root/lib/liboplane.a"
install -Dm755 "$target/release/liboplane_c.so" "$root/lib/liboplane.so.0"
ln -sf liboplane.so.0 "$root/lib/liboplane.so"

version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$here/Cargo.toml")
template=$(<"$here/oplane.pc.in")
template=${template/@PREFIX@/"${prefix// /\\ }"}
mkdir -p "$root/lib/pkgconfig"
echo "${template/@VERSION@/$version}" >"$root/lib/pkgconfig/oplane.pc"
install -Dm644 "$here/cmake/oplaneConfig.cmake" "$root/lib/cmake/oplane/oplaneConfig.cmake"
sed "s/@VERSION@/$version/" "$here/cmake/oplaneConfigVersion.cmake.in" \
    >"$root/lib/cmake/oplane/oplaneConfigVersion.cmake"
echo "Installed oplane $version in $root"
