#!/bin/sh
# Installs Kubernetes, Redis, MariaDB, PgBouncer and a container registry for test/interop.
set -eu
tools=$(cd "$(dirname "$0")/.." && pwd)
dir=/var/cache/weir-dev/systems
conda="kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 redis-server=8.8.0"
debian="mariadb-server mariadb-server-core mariadb-client-core pgbouncer docker-registry"

"$tools/apt-install" skopeo git-lfs libaio1 liburing2 libnuma1 libmariadb3 libedit2 libncurses6 libevent-2.1-7 libc-ares2
stamp=$dir/.done-$(echo "$conda $debian" | cksum | cut -d' ' -f1)
[ ! -e "$stamp" ] || exit 0
"$tools/as-root" rm -rf "$dir"
# shellcheck disable=SC2086 # one word a package
"$tools/conda-install" "$dir" $conda

# Unpacked and not installed, which would start their daemons.
cd "$dir"
"$tools/as-root" apt-get -o DPkg::Lock::Timeout=600 -q update
# shellcheck disable=SC2086
"$tools/as-root" apt-get -q download $debian
for package in *.deb; do "$tools/as-root" dpkg-deb -x "$package" .; done
"$tools/as-root" touch "$stamp"
