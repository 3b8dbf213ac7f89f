#!/bin/sh
# Installs PostgreSQL and OpenSSH for test/interop. They come from conda-forge:
# TLS as the first bytes needs PostgreSQL 17 or later, and Debian's packages start daemons.
set -eu
tools=$(dirname "$0")/..
dir=/var/cache/weir-dev/servers
packages="postgresql=18 openssh=10"

"$tools/apt-install" git openssh-client util-linux
stamp=$dir/.done-$(echo "$packages" | cksum | cut -d' ' -f1)
[ ! -e "$stamp" ] || exit 0
if ! micromamba=$(command -v micromamba); then
	echo "the PostgreSQL and SSH tests need micromamba on PATH, to install their servers from conda-forge" >&2
	exit 0
fi
"$tools/as-root" rm -rf "$dir"
# shellcheck disable=SC2086 # one word a package
"$tools/as-root" "$micromamba" create -q -y --always-copy -p "$dir" -c conda-forge $packages
"$tools/as-root" touch "$stamp"
