#!/bin/sh
# Installs the clients that test/interop takes through a sandbox.
set -eu
tools=$(dirname "$0")/..
dir=/var/cache/weir-dev/clients
packages="requests==2.34.2 httpx[http2]==0.29.0 openai==3.76.1 anthropic==2.25.0 stripe==17.2.0 grpcio==1.86.1"
node=stripe@23.4.0

"$tools/apt-install" curl git python3 python3-venv default-jdk-headless chromium
command -v npm >/dev/null || "$tools/apt-install" nodejs npm
[ -e "$dir/node_modules/stripe" ] ||
	"$tools/as-root" npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$dir" "$node"

stamp=$dir/venv/.done-$(echo "$packages" | cksum | cut -d' ' -f1)
[ ! -e "$stamp" ] || exit 0

# Python 3.13 checks certificates more strictly than its forerunners.
python=$dir/python3.13/bin/python3.13
if /usr/bin/python3 -c 'import sys; sys.exit(sys.version_info < (3, 13))'; then
	python=/usr/bin/python3
elif [ ! -e "$python" ]; then
	if ! micromamba=$(command -v micromamba); then
		echo "the Python tests need Python 3.13: Debian 13, or micromamba on PATH" >&2
		exit 0
	fi
	"$tools/as-root" "$micromamba" create -q -y --always-copy -p "$dir/python3.13" -c conda-forge python=3.13
fi

"$tools/as-root" "$python" -m venv --clear "$dir/venv"
set -f
# shellcheck disable=SC2086 # one word a package
"$tools/as-root" "$dir/venv/bin/pip" -q install $packages
"$tools/as-root" touch "$stamp"
