#!/bin/sh
# Becomes this machine's binary. With `exec` no process stays in between, so signals and the end of
# input reach the server itself.
set -eu

launcher=$0
if [ -L "$launcher" ]; then
    launcher=$(readlink -f "$launcher")
fi
platform=$(uname -s)-$(uname -m)
binary=${launcher%/*}/$platform/parallel-subagents

if [ ! -f "$binary" ]; then
    echo "parallel-subagents: this package has no binary for $platform. Build it from source with cargo." >&2
    exit 1
fi
# Claude Desktop unpacks a bundle without its files' modes.
if [ ! -x "$binary" ]; then
    chmod u+x "$binary"
fi
exec "$binary" "$@"
