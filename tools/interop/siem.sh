#!/bin/sh
# Installs what judges Weir's records in test/interop: rsyslog, Elastic's list
# of ECS fields, and the Sigma parser.
set -eu
tools=$(cd "$(dirname "$0")/.." && pwd)
dir=/var/cache/weir-dev/siem

"$tools/apt-install" libestr0 libfastjson4 liblognorm5 python3 python3-venv
command -v npm >/dev/null || "$tools/apt-install" nodejs npm
[ ! -e "$dir/.done" ] || exit 0
"$tools/as-root" rm -rf "$dir"
"$tools/as-root" mkdir -p "$dir"
cd "$dir"

# Unpacked and not installed, which would start it as the machine's own logger.
"$tools/as-root" apt-get -o DPkg::Lock::Timeout=600 -q update
"$tools/as-root" apt-get -q download rsyslog rsyslog-openssl
for package in *.deb; do "$tools/as-root" dpkg-deb -x "$package" rsyslog; done

"$tools/as-root" npm install --silent --no-audit --no-fund --ignore-scripts --prefix node @elastic/ecs@9.4.0
"$tools/as-root" /usr/bin/python3 -m venv venv
"$tools/as-root" venv/bin/pip -q install pysigma==2.0.1
"$tools/as-root" touch .done
