#!/bin/sh
# Copies into an installed tree every library that Apus loads but the C library, with its licence,
# and makes the tree find them there. Usage: carry-libraries.sh TREE
# shellcheck disable=SC2016 # The loader expands $ORIGIN, and dpkg its format.
set -eu

program=$1/bin/apus
shared=$(find "$1" -type f -name 'libapus.so.*')
carried=$(dirname "$shared")/apus
licences=$1/share/doc/apus/carried
libraries=$(ldd "$program" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|resolv)\.so/ { print $3 }')

mkdir -p "$carried"
for library in $libraries; do
    install -m 644 "$library" "$carried"
done
patchelf --set-rpath '$ORIGIN' "$carried"/*
patchelf --set-rpath '$ORIGIN/apus' "$shared"
patchelf --set-rpath "\$ORIGIN/$(realpath --relative-to="$1/bin" "$carried")" "$program"

if ! command -v dpkg-query >/dev/null; then
    echo "There is no dpkg, so the tarball lacks the licences of the libraries that it carries." >&2
    exit 0
fi
mkdir -p "$licences"
# dpkg knows a file by the name that it was packed with, which may or may not begin with /usr.
owners=$(echo "$libraries" | xargs realpath | sed 'p;s|^/usr||' | xargs dpkg-query -S 2>/dev/null |
    sed '/^diversion/d;s/: .*//' | sort -u)
echo "$owners" | xargs dpkg-query -W -f '${Package} is from ${source:Package} ${source:Version}\n' \
    >"$licences/SOURCES"
for owner in $owners; do
    copyright=/usr/share/doc/${owner%:*}/copyright
    [ ! -e "$copyright" ] || cp "$copyright" "$licences/${owner%:*}"
done
