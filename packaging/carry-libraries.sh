#!/bin/sh
# Copies into an installed tree every library that Apus loads but the C library, with its licence,
# and makes the tree find them there. Usage: carry-libraries.sh TREE
set -eu

program=$1/bin/apus
shared=$(find "$1" -type f -name 'libapus.so.*')
carried=$(dirname "$shared")/apus
licences=$1/share/doc/apus/carried
mkdir -p "$carried" "$licences"

# dpkg knows a file by the name that it was packed with, which may lack /usr.
copy_licence() {
    command -v dpkg-query >/dev/null || return 0
    package=$(dpkg-query -S "*${1#/usr}" 2>/dev/null | sed 's/: .*//;q')
    [ -n "$package" ] || return 0
    # shellcheck disable=SC2016 # The format is dpkg's.
    dpkg-query -W -f '${Package} is from the source package ${source:Package} ${source:Version}\n' \
        "$package" >>"$licences/SOURCES"
    copyright=/usr/share/doc/${package%:*}/copyright
    [ ! -e "$copyright" ] || cp "$copyright" "$licences/${package%:*}"
}

# shellcheck disable=SC2016 # The loader expands $ORIGIN.
origin='$ORIGIN'
for library in $(ldd "$program" | awk '$2 == "=>" { print $3 }'); do
    name=$(basename "$library")
    case $name in
    libc.so.* | libm.so.* | libresolv.so.* | libdl.so.* | libpthread.so.* | librt.so.*) continue ;;
    esac
    install -m 644 "$library" "$carried/$name"
    patchelf --set-rpath "$origin" "$carried/$name"
    copy_licence "$(realpath "$library")"
done
patchelf --set-rpath "$origin/$(realpath --relative-to="$1/bin" "$carried")" "$program"
patchelf --set-rpath "$origin/apus" "$shared"
