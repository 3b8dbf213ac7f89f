#!/bin/sh
# Installs what checks the console: a type checker and a linter, and with them
# the libraries that drive and audit it in a browser. None has dependencies.
set -eu
tools=$(dirname "$0")/..
dir=$tools/../.cache/console
packages="typescript@7.1.2 @biomejs/biome@2.6.11 playwright-core@1.66.1 axe-core@4.14.1"

[ "${1-}" = --no-browser ] || "$tools/apt-install" chromium fonts-inter
command -v npm >/dev/null || "$tools/apt-install" nodejs npm

stamp=$dir/.done-$(echo "$packages" | cksum | cut -d' ' -f1)
[ ! -e "$stamp" ] || exit 0
mkdir -p "$dir"
# shellcheck disable=SC2086 # one word a package
npm install --silent --no-audit --no-fund --ignore-scripts --no-save --prefix "$dir" $packages
touch "$stamp"
