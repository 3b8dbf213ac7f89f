#!/bin/sh
# Installs the clients that test/interop takes through a sandbox.
set -eu
tools=$(dirname "$0")/..
dir=/var/cache/weir-dev/clients

"$tools/apt-install" curl git python3 python3-venv default-jdk-headless chromium
command -v npm >/dev/null || "$tools/apt-install" nodejs npm

[ -e "$dir/venv/.done" ] || {
	"$tools/as-root" /usr/bin/python3 -m venv "$dir/venv"
	"$tools/as-root" "$dir/venv/bin/pip" -q install requests 'httpx[http2]' openai anthropic stripe grpcio
	"$tools/as-root" touch "$dir/venv/.done"
}

# Python 3.13 checks certificates more strictly than its forerunners.
if [ ! -e "$dir/python3.13/bin/python3.13" ] && [ ! -e /usr/bin/python3.13 ]; then
	if command -v micromamba >/dev/null; then
		"$tools/as-root" micromamba create -q -y --always-copy -p "$dir/python3.13" -c conda-forge python=3.13
	else
		echo "Python 3.13 needs Debian 13 or micromamba" >&2
	fi
fi
