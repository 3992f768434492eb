# shellcheck shell=sh disable=SC2154,SC3067
# Turns a shell on a node into a worker. It is read from stdin, inside one pair of braces, so the
# shell has read all of it before `head` takes the binary from the same stream.
account=$(getent passwd "$(id -u)" 2>/dev/null)
HOME=${HOME:-$(echo "$account" | cut -d: -f6)}
export HOME

if [ -z "$worker" ] && [ "$(uname -sm)" != "$platform" ]; then
    echo "This node is not $platform, so it needs a parallel-subagents of its own on PATH." >&2
    worker=parallel-subagents
fi

if [ -z "$worker" ]; then
    for dir in "${XDG_CACHE_HOME:-$HOME/.cache}/parallel-subagents-workers" \
        "${TMPDIR:-/tmp}/parallel-subagents-workers-$(id -u)"; do
        if (umask 077 && mkdir -p "$dir") 2>/dev/null && [ -O "$dir" ] && [ -w "$dir" ]; then
            worker=$dir/$build
            break
        fi
    done
    if [ -z "$worker" ]; then
        echo "There is no folder to put the worker in." >&2
        exit 1
    fi
    # Of the workers that start together, one takes the binary and the rest wait for it. Without
    # flock, or if that one stalls, each takes its own.
    if [ ! -x "$worker" ] && command exec 9>"$dir/lock"; then
        flock -w 120 9 2>/dev/null
    fi
    if [ ! -x "$worker" ]; then
        find "$dir" -type f \( -mtime +30 -o -name 'part.*' -mtime +0 \) -exec rm -f {} + 2>/dev/null
        part=$(mktemp "$dir/part.XXXXXX") || exit 1
        echo "$request"
        if ! { head -c "$size" >"$part" && [ "$(wc -c <"$part")" -eq "$size" ] &&
            chmod 700 "$part" && mv -f "$part" "$worker"; }; then
            rm -f "$part"
            exit 1
        fi
    fi
    exec 9>&-
fi

if [ -z "$login" ]; then
    exec "$worker" __worker remote
fi
shell=${account##*:}
case $shell in
*/bash | */zsh | */ksh) ;;
*) shell=/bin/sh ;;
esac
# shellcheck disable=SC2016
exec "$shell" -l -c 'exec "$0" __worker remote' "$worker"
