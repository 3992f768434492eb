//! What `--help` says after the flags.

pub const TOP: &str = "\
Examples:
  parallel-subagents demo                 Try it, with no model and no key
  parallel-subagents install claude       Add it to a host
  parallel-subagents doctor               Find out why the tool is not called
  parallel-subagents run --task 'Summarise {{item}}' --items-glob 'docs/*.md'

Exit codes:
  0  Success
  1  An item did not complete, a check failed, or an experiment fell short
  2  Bad usage, a broken config or a refused request

Variables:
  PARALLEL_CONFIG, PARALLEL_STATE_DIR   The config file, and the folder for records
  PARALLEL_AGENT, PARALLEL_MODEL        The default agent, and its model
  PARALLEL_BASE_URL                     Its endpoint
  PARALLEL_CREDENTIALS                  The names of the keys that it gets
  PARALLEL_DESC_VARIANT                 `none` drops the when-to-use sentence
  NO_COLOR                              Turns colour off";

pub const RUN: &str = "\
Examples:
  parallel-subagents run --task 'Review {{item}}' src/a.rs src/b.rs
  parallel-subagents run --task 'Classify: {{text}}' --items-file rows.csv --only 0,1,2
  parallel-subagents run --edit --task 'Fix {{item}}' --verify 'pytest {{item}}' --protect 'tests/**' auth cart";

pub const RETRY: &str = "\
Example:
  parallel-subagents retry last --timeout-seconds 600";

pub const INSTALL: &str = "\
Examples:
  parallel-subagents install claude --credential ANTHROPIC_API_KEY
  parallel-subagents install codex --scope project --print";

pub const DOCTOR: &str = "\
Example:
  parallel-subagents doctor claude --live";

pub const EXPERIMENT: &str = "\
Examples:
  parallel-subagents experiment init --host qwen --model qwen3-coder
  parallel-subagents experiment run plan.toml --dry-run
  parallel-subagents experiment report plan.jsonl --html report.html";
