#!/bin/sh
# Installs the servers that judge Weir's signatures and tokens in test/interop,
# and their stock clients.
set -eu
tools=$(dirname "$0")/..
dir=/var/cache/weir-dev/credentials

conda="minio-server=2025.01.20.14.49.07 minio-client=2025.08.13.08.35.41 seaweedfs=4.18 rclone=1.73.3
	vault=2.0.1 awscli=2.36.47 nodejs=22"
python="boto3==1.45.8 awscrt==0.38.3 azure-storage-blob==12.31.1 azure-storage-queue==12.18.2
	azure-data-tables==12.7.0 google-auth==2.63.7 PyJWT==2.15.1 cryptography==51.0.1 authlib==1.10.0 requests==2.34.2
	google-cloud-storage==3.18.2"
node="azurite@3.37.0 oidc-provider@9.16.1 http-message-signatures@1.0.6 stripe@23.4.0"

stamp=$dir/.done-$(echo "$conda $python $node" | cksum | cut -d' ' -f1)
[ ! -e "$stamp" ] || exit 0
if ! micromamba=$(command -v micromamba); then
	echo "the credential tests need micromamba on PATH, to install MinIO, SeaweedFS and Vault from conda-forge" >&2
	exit 0
fi

"$tools/apt-install" python3 python3-venv
"$tools/as-root" rm -rf "$dir"
# shellcheck disable=SC2086 # one word a package
{
	"$tools/as-root" "$micromamba" create -q -y -p "$dir/conda" -c conda-forge $conda
	"$tools/as-root" /usr/bin/python3 -m venv "$dir/venv"
	"$tools/as-root" "$dir/venv/bin/pip" -q install $python
	"$tools/as-root" env PATH="$dir/conda/bin:$PATH" \
		npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$dir/node" $node
}
"$tools/as-root" touch "$stamp"
