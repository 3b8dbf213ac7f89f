#!/bin/sh
# Installs a generator of clients and a fuzzer, which both read the API's description.
set -eu
tools=$(dirname "$0")/..
dir=/var/cache/weir-dev/openapi
packages="openapi-python-client==0.29.1 schemathesis==4.32.5"

stamp=$dir/.done-$(echo "$packages" | cksum | cut -d' ' -f1)
[ ! -e "$stamp" ] || exit 0
"$tools/apt-install" python3 python3-venv
"$tools/as-root" /usr/bin/python3 -m venv --clear "$dir"
# shellcheck disable=SC2086 # one word a package
"$tools/as-root" "$dir/bin/pip" -q install $packages
"$tools/as-root" touch "$stamp"
