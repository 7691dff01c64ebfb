#!/bin/sh
# Tries Apus as a stranger would, in a minimal system. It needs root, and debootstrap.
#
# Usage: test-package.sh ROOT MODEL CHECK...
#   ROOT    a folder for the system. An empty one gets Debian 12, or SUITE from MIRROR if those are
#           set. It keeps what a check installs, so give each check a fresh one, or this order
#   MODEL   the folder of a checkpoint that knows the capital of France
#   CHECK   tarball  unpack build/packages/*.tar.gz, and serve a reply
#           deb      install build/packages/*.deb, serve a reply, and build a C program
#           clone    clone this repository, serve a reply with `make run`, and pass `make test`
set -eu

QUESTION="What is the capital of France?"

# Runs the arguments as a server, and asks it with its own program, so that no client is installed.
serves_a_reply() {
    apus=$1
    shift
    "$@" >/tmp/server.log 2>&1 &
    server=$!
    until url=$(grep -o -m 1 'listening on http://.*' /tmp/server.log); do
        kill -0 $server || { cat /tmp/server.log && return 1; }
        sleep 1
    done
    "$apus" run --url "${url#listening on }" --temp 0 --max-tokens 16 "$QUESTION" | grep Paris
    kill $server
    wait $server || true
}

install_packages() {
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >/dev/null
}

check_tarball() {
    mkdir -p /opt/apus
    tar -xf /given/apus-*.tar.gz -C /opt/apus --strip-components=1
    serves_a_reply /opt/apus/bin/apus /opt/apus/bin/apus serve --model /given/model --port 0
}

check_deb() {
    install_packages /given/apus_*.deb
    serves_a_reply apus apus serve --model /given/model --port 0
    install_packages gcc libc6-dev pkgconf
    # shellcheck disable=SC2046 # The flags are separate words.
    cc -o /tmp/chat /usr/share/doc/apus/examples/chat.c $(pkg-config --cflags --libs apus)
    /tmp/chat /given/model "$QUESTION" | grep Paris
}

check_clone() {
    install_packages git make
    rm -rf /root/apus
    git clone -q file:///given/apus.git /root/apus
    cd /root/apus
    serves_a_reply build/apus make run MODEL=/given/model ARGS="--port 0"
    make test
}

# The script runs itself again inside the root.
if [ "${1:-}" = --inside ]; then
    "check_$2"
    echo "The $2 check passed on $(sed -n 's/^PRETTY_NAME=//p' /etc/os-release)."
    exit
fi

if [ $# -lt 3 ]; then
    sed -n '4,10s/^# //p' "$0" >&2
    exit 2
fi
root=$1
model=$2
shift 2
checkout=$(dirname "$0")/..

[ -e "$root/etc/os-release" ] ||
    debootstrap --variant=minbase "${SUITE:-bookworm}" "$root" ${MIRROR:+"$MIRROR"}
[ -e "$root/etc/hosts" ] || echo "127.0.0.1 localhost" >"$root/etc/hosts" # An installer would.
rm -rf "$root/given"
mkdir "$root/given"
cp -rL "$model" "$root/given/model"
cp "$0" "$root/given/check.sh"

for check; do
    case $check in
    tarball) cp "$checkout"/build/packages/apus-*.tar.gz "$root/given" ;;
    deb) cp "$checkout"/build/packages/apus_*.deb "$root/given" ;;
    clone) git clone -q --bare "$checkout" "$root/given/apus.git" ;;
    *) echo "There is no check named $check." >&2 && exit 2 ;;
    esac
    # The mounts, and any process that a failed check leaves, end with the namespace.
    # shellcheck disable=SC2016 # The inner shell expands these.
    unshare --mount --pid --fork --kill-child sh -ec '
        mount -t proc proc "$0/proc"
        mount --rbind /sys "$0/sys"
        mount --rbind /dev "$0/dev"
        exec chroot "$0" env HOME=/root PATH=/usr/sbin:/usr/bin LC_ALL=C.UTF-8 \
            sh /given/check.sh --inside "$1"
    ' "$root" "$check"
done
