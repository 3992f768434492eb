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

# In place of a CLI that logs its calls to the model, a script logs a whole answer as that CLI would.
if [ -n "$GEMINI_TELEMETRY_OUTFILE" ]; then
    MODEL_CALLS=$GEMINI_TELEMETRY_OUTFILE
    echo '{"attributes":{"event.name":"gemini_cli.api_response","role":"main","finish_reasons":["stop"]}}' >>"$MODEL_CALLS"
elif [ -n "$QWEN_TELEMETRY_OUTFILE" ]; then
    MODEL_CALLS=$QWEN_TELEMETRY_OUTFILE
    echo '{"attributes":{"llm_request.context":"interaction","success":true,"finish_reason":"stop"}}' >>"$MODEL_CALLS"
elif [ -d "$OPENHANDS_PERSISTENCE_DIR/conversations" ]; then
    MODEL_CALLS=$OPENHANDS_PERSISTENCE_DIR/model-calls
    echo '{"response":{"choices":[{"finish_reason":"stop"}]}}' >"$MODEL_CALLS"
fi
