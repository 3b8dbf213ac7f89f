#!/bin/sh
# Installs the coding agents that test/interop runs in a sandbox, and Google's SDK for Gemini.
set -eu
tools=$(dirname "$0")/..
dir=/var/cache/weir-dev/agents
node="@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3"
python="google-genai==3.12.0"

"$tools/apt-install" git python3 python3-venv
command -v npm >/dev/null || "$tools/apt-install" nodejs npm

stamp=$dir/.done-$(echo "$node $python" | cksum | cut -d' ' -f1)
[ ! -e "$stamp" ] || exit 0
# Claude Code's install script links its binary into place. Neither agent is run here.
# shellcheck disable=SC2086 # one word a package
"$tools/as-root" npm install --global --silent --no-audit --no-fund --prefix "$dir/node" $node
"$tools/as-root" /usr/bin/python3 -m venv --clear "$dir/venv"
"$tools/as-root" "$dir/venv/bin/pip" -q install "$python"
"$tools/as-root" touch "$stamp"
