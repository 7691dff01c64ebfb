#!/bin/sh
# Installs the Debian packages that are missing from the named groups: build, package, test, lint,
# agents, fuzz.
set -eu

build="gcc make libc6-dev cmake ninja-build pkgconf ca-certificates libcurl4-openssl-dev libssl-dev
       libmicrohttpd-dev libedit-dev libpcre2-dev libutf8proc-dev libxxhash-dev
       libjpeg-dev libpng-dev libwebp-dev libsndfile1-dev libogg-dev libsoxr-dev"
package_tools="dpkg-dev file patchelf"
test="g++ libcmocka-dev libsimde-dev python3-venv locales curl openssl zsh fish groff-base
      chromium chromium-driver haproxy systemd libclang-rt-dev libc6-dbg $package_tools"
if [ "$(uname -m)" = x86_64 ]; then
    test="$test gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user"
fi
lint="clang-format clang-tidy"
agents="iproute2"
fuzz="clang"

wanted=
for group; do
    case $group in
    build) wanted="$wanted $build" ;;
    package) wanted="$wanted $package_tools" ;;
    test) wanted="$wanted $test" ;;
    lint) wanted="$wanted $lint" ;;
    agents) wanted="$wanted $agents" ;;
    fuzz) wanted="$wanted $fuzz" ;;
    *) echo "usage: $0 [build] [package] [test] [lint] [agents] [fuzz]" >&2 && exit 2 ;;
    esac
done

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "This system has no apt, so nothing is installed for you. If the next step fails," >&2
    echo "install your system's equivalents of these Debian packages:" >&2
    echo "$wanted" | xargs | fold -s >&2
    exit 0
fi

set --
for package in $wanted; do
    # shellcheck disable=SC2016 # The format is dpkg's.
    if ! dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed; then
        set -- "$@" "$package"
    fi
done
[ $# -gt 0 ] || exit 0

as_root=
if [ "$(id -u)" -ne 0 ]; then
    if ! command -v sudo >/dev/null; then
        echo "Packages are missing and there is no sudo. As root, run:" >&2
        echo "  apt-get update && apt-get install $*" >&2
        exit 1
    fi
    as_root=sudo
fi

echo "Installing $*"
# One unreachable source fails the update, though the others may have all that we need.
$as_root apt-get -q update || true
$as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -q -y -o DPkg::Lock::Timeout=300 install --no-install-recommends --no-remove "$@"
