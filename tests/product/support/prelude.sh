# Functions for every script in a sandbox. The harness sets SCRATCH above this line.

# mark NAME: adds this script's process id to a list that the test reads with `wait_for_marks`.
mark() {
    echo $$ >>"$SCRATCH/$1.marks"
}

# gate NAME: blocks until the test calls `open`. Ends the script once the sandbox is gone, so
# that a failed test leaves nothing running.
gate() {
    until [ -e "$SCRATCH/$1.open" ]; do
        [ -d "$SCRATCH" ] || exit 1
        sleep 0.05
    done
}

# hang: blocks until the script is killed.
hang() {
    gate never
}
