#!/bin/sh
# Makes a Python environment with agent scaffolds in it, to name as `python` in bench.toml.
# Usage: install-agents.sh FOLDER [SCAFFOLD]...    By default all four. All but mini-swe-agent need npm.
set -eu
folder=$1
shift
[ $# -gt 0 ] || set -- mini-swe-agent codex claude-code opencode
"${PYTHON:-python3}" -m venv "$folder"
"$folder/bin/pip" install -q --disable-pip-version-check numpy openai anthropic

# These are the releases that Moot's launches are tested on.
for scaffold; do
    case $scaffold in
    mini-swe-agent) "$folder/bin/pip" install -q --disable-pip-version-check mini-swe-agent==3.1.0 && continue ;;
    codex) name=@openai/codex release=0.182.0 ;;
    claude-code) name=@anthropic-ai/claude-code release=2.1.361 ;;
    opencode) name=opencode-ai release=1.19.6 ;;
    *) echo "$scaffold is none of mini-swe-agent, codex, claude-code and opencode." >&2 ;;
    esac
    [ -n "${name:-}" ] || exit 1
    npm install --global --prefix "$folder" --loglevel error --ignore-scripts "$name@$release"
    npm run --prefix "$folder/lib/node_modules/$name" --loglevel error --if-present postinstall
    name=
done
chmod -R a+rX "$folder"
