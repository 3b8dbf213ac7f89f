#!/bin/sh
# Installs E2B's SDKs, and a framework whose E2B provider pins an older one.
#
# usage: e2b.sh [python | agents | node]...     default: all three
set -eu
tools=$(dirname "$0")/..
dir=/var/cache/weir-dev/e2b

venv() {
	"$tools/apt-install" python3 python3-venv
	"$tools/as-root" /usr/bin/python3 -m venv --clear "$1"
	"$tools/as-root" "$1/bin/pip" -q install "$2"
}

# The package needs a newer Node.js than Debian's.
npm_package() {
	"$tools/as-root" rm -rf "$1"
	"$tools/conda-install" "$1" nodejs=22.22.3
	"$tools/as-root" env PATH="$1/bin:$PATH" npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$1" "$2"
}

# shellcheck disable=SC2048 # one word a part
for part in ${*:-python agents node}; do
	case $part in
	python) install=venv package=e2b==2.68.0 ;;
	agents) install=venv package='openai-agents[e2b]==0.30.0' ;;
	node) install=npm_package package=e2b@2.62.1 ;;
	*) echo "e2b.sh: no part is named $part" >&2 && exit 2 ;;
	esac
	stamp=$dir/$part/.done-$(echo "$package" | cksum | cut -d' ' -f1)
	[ ! -e "$stamp" ] || continue
	$install "$dir/$part" "$package"
	"$tools/as-root" touch "$stamp"
done
