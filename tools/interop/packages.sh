#!/bin/sh
# Downloads Debian packages, with all that they depend on, for the lab's archive. It installs none.
set -eu
tools=$(dirname "$0")/..
dir=/var/cache/weir-dev/debs
packages="default-jre-headless redis-server sudo"

# Those of the host's that they replace may have changed.
stamp=$dir/.done-$(echo "$packages" | cat - /var/lib/dpkg/status | cksum | cut -d' ' -f1)
[ ! -e "$stamp" ] || exit 0
"$tools/as-root" rm -rf "$dir"
"$tools/as-root" mkdir -p "$dir/partial"
"$tools/as-root" apt-get -o DPkg::Lock::Timeout=600 -q update
# shellcheck disable=SC2086 # one word a package
"$tools/as-root" apt-get -qq -o Dir::State::status=/dev/null -o Dir::Cache::archives="$dir" -o Debug::NoLocking=1 \
	install --download-only --no-install-recommends $packages
"$tools/as-root" touch "$stamp"
