#!/bin/sh
# Installs gh, git-lfs, Maven and huggingface_hub, with which test/interop tries their presets.
set -eu
tools=$(dirname "$0")/..
dir=/var/cache/weir-dev/github
packages="gh=2.102.0 git-lfs=3.7.1"
hub=huggingface_hub==1.32.0

"$tools/apt-install" git maven python3-venv
stamp=$dir/.done-$(echo "$packages $hub" | cksum | cut -d' ' -f1)
[ ! -e "$stamp" ] || exit 0
if ! micromamba=$(command -v micromamba); then
	echo "the GitHub tests need micromamba on PATH, to install gh and git-lfs from conda-forge" >&2
	exit 0
fi
"$tools/as-root" rm -rf "$dir"
# Both are single programs. Their packages would bring a second git.
# shellcheck disable=SC2086 # one word a package
"$tools/as-root" "$micromamba" create -q -y --always-copy --no-deps -p "$dir" -c conda-forge $packages
"$tools/as-root" /usr/bin/python3 -m venv "$dir/venv"
"$tools/as-root" "$dir/venv/bin/pip" -q install "$hub"
"$tools/as-root" touch "$stamp"
