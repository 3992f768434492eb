//! What each host does. The CLIs were observed at the versions that .ci/install-agents pins.
//! The editors and desktop apps are as their makers describe them, and have not been run.

use std::time::Duration;

use super::host::{EnvSyntax, Host, Inherits, Keys, Paths, ProjectArgument, Trust};

pub fn recognise(client_name: &str) -> Option<&'static Host> {
    HOSTS.iter().find(|host| client_name.starts_with(host.client))
}

pub fn named(name: &str) -> Option<&'static Host> {
    HOSTS.iter().find(|host| host.name == name)
}

/// The hosts that an experiment can run.
pub fn measurable() -> impl Iterator<Item = &'static Host> {
    HOSTS.iter().filter(|host| !host.trial.is_empty()).chain([&BUILTIN])
}

/// Any other host, in the shape that most take. 60 s is the TypeScript SDK's default.
pub const OTHER: Host = Host {
    name: "other",
    client: "",
    default_timeout: Duration::from_secs(60),
    config: Paths { user: &[], project: &[] },
    rules: Paths { user: &[], project: &[] },
    skills: Paths { user: &[], project: &[] },
    servers_key: "mcpServers",
    env_key: "env",
    command_is_array: false,
    timeout_key: None,
    longest_timeout: Duration::MAX,
    fixed: &[],
    always_load: &[],
    trust: Trust::NeverAsks,
    env_syntax: EnvSyntax::Dollar,
    inherits: Inherits::AllBut(&[]),
    project_argument: ProjectArgument::NotNeeded,
    project_note: None,
    trial: "",
    first_run: &[],
    approvals: Paths { user: &[], project: &[] },
};

/// A host in experiments alone. It waits for as long as a trial lasts.
pub const BUILTIN: Host = Host {
    name: "builtin",
    trial: concat!(
        include_str!("../agent/presets/builtin.toml"),
        include_str!("trial/builtin.toml")
    ),
    config: Paths { user: &["~/mcp.json"], project: &[] },
    timeout_key: Some(("timeout", 1)),
    ..OTHER
};

const MILLISECONDS: Option<(&str, u64)> = Some(("timeout", 1000));

const STDIO: Keys = &[("type", r#""stdio""#)];
/// What the MCP SDKs hand to a server by default.
const SDK_DEFAULT: Inherits = Inherits::Only(&["HOME", "PATH", "USER", "LOGNAME", "SHELL", "TERM"]);

/// A path under the given folder on macOS, and under the XDG config folder elsewhere.
macro_rules! app_settings {
    ($macos:literal, $path:literal) => {
        if cfg!(target_os = "macos") {
            concat!($macos, "/", $path)
        } else {
            concat!("${XDG_CONFIG_HOME:-~/.config}/", $path)
        }
    };
}

pub const HOSTS: &[Host] = &[
    Host {
        name: "claude",
        trial: include_str!("trial/claude.toml"),
        client: "claude-code",
        // The longest call that was seen to pass. The real limit is longer.
        default_timeout: Duration::from_secs(900),
        config: Paths { user: &["${CLAUDE_CONFIG_DIR:-~}/.claude.json"], project: &[".mcp.json"] },
        // A new CLAUDE.md would hide an AGENTS.md.
        rules: Paths {
            user: &["${CLAUDE_CONFIG_DIR:-~/.claude}/CLAUDE.md"],
            project: &["CLAUDE.md", "AGENTS.md"],
        },
        skills: Paths {
            user: &["${CLAUDE_CONFIG_DIR:-~/.claude}/skills"],
            project: &[".claude/skills"],
        },
        timeout_key: MILLISECONDS,
        fixed: &[("type", r#""stdio""#), ("alwaysLoad", "true")],
        trust: Trust::AllowList(Paths {
            user: &["${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json"],
            project: &[".claude/settings.local.json"],
        }),
        inherits: Inherits::AllBut(&["CLAUDE_CODE_OAUTH_TOKEN"]),
        project_note: Some(
            "In an interactive session, Claude Code asks once before it starts a project's server.",
        ),
        ..OTHER
    },
    Host {
        name: "codex",
        trial: include_str!("trial/codex.toml"),
        client: "codex-mcp-client",
        default_timeout: Duration::from_secs(300),
        config: Paths {
            user: &["${CODEX_HOME:-~/.codex}/config.toml"],
            project: &[".codex/config.toml"],
        },
        rules: Paths { user: &["${CODEX_HOME:-~/.codex}/AGENTS.md"], project: &["AGENTS.md"] },
        skills: Paths { user: &["~/.agents/skills"], project: &[".agents/skills"] },
        servers_key: "mcp_servers",
        timeout_key: Some(("tool_timeout_sec", 1)),
        always_load: &[("required", "true"), ("omit_tools_from", r#"["deferred", "code_mode"]"#)],
        trust: Trust::EntryKeys(&[("default_tools_approval_mode", r#""approve""#)]),
        env_syntax: EnvSyntax::NameList("env_vars"),
        inherits: Inherits::Only(&["HOME", "PATH", "USER", "LOGNAME", "SHELL", "LANG", "TMPDIR"]),
        project_note: Some(
            "Codex reads a project's config only after you have trusted the project.",
        ),
        ..OTHER
    },
    Host {
        name: "gemini",
        trial: include_str!("trial/gemini.toml"),
        first_run: &[("security", r#"{"auth": {"selectedType": "gemini-api-key"}}"#)],
        client: "gemini-cli",
        default_timeout: Duration::from_secs(600),
        config: Paths {
            user: &["${GEMINI_CLI_HOME:-~}/.gemini/settings.json"],
            project: &[".gemini/settings.json"],
        },
        rules: Paths {
            user: &["${GEMINI_CLI_HOME:-~}/.gemini/GEMINI.md"],
            project: &["GEMINI.md"],
        },
        skills: Paths {
            user: &["${GEMINI_CLI_HOME:-~}/.gemini/skills"],
            project: &[".gemini/skills"],
        },
        timeout_key: MILLISECONDS,
        trust: Trust::EntryKeys(&[("trust", "true")]),
        env_syntax: EnvSyntax::DollarOrEmpty,
        inherits: Inherits::AllButNamesWith(&[
            "KEY",
            "TOKEN",
            "SECRET",
            "PASSWORD",
            "AUTH",
            "CREDENTIAL",
        ]),
        project_note: Some(
            "Gemini CLI reads a project's settings only after you have trusted the folder.",
        ),
        ..OTHER
    },
    Host {
        name: "opencode",
        trial: include_str!("trial/opencode.toml"),
        client: "opencode",
        config: Paths {
            user: &[
                "${XDG_CONFIG_HOME:-~/.config}/opencode/opencode.json",
                "${XDG_CONFIG_HOME:-~/.config}/opencode/opencode.jsonc",
            ],
            project: &["opencode.json", "opencode.jsonc"],
        },
        // A new AGENTS.md would hide a CLAUDE.md.
        rules: Paths {
            user: &["${XDG_CONFIG_HOME:-~/.config}/opencode/AGENTS.md"],
            project: &["AGENTS.md", "CLAUDE.md"],
        },
        skills: Paths {
            user: &["${XDG_CONFIG_HOME:-~/.config}/opencode/skills"],
            project: &[".opencode/skills"],
        },
        servers_key: "mcp",
        env_key: "environment",
        command_is_array: true,
        timeout_key: MILLISECONDS,
        fixed: &[("type", r#""local""#)],
        env_syntax: EnvSyntax::Braces,
        ..OTHER
    },
    Host {
        name: "openhands",
        trial: include_str!("trial/openhands.toml"),
        client: "fastmcp",
        // This is a constant in the OpenHands SDK.
        default_timeout: Duration::from_secs(300),
        config: Paths {
            user: &["${OPENHANDS_PERSISTENCE_DIR:-~/.openhands}/mcp.json"],
            project: &[],
        },
        // OpenHands reads no rule file in the user's home.
        rules: Paths { user: &["AGENTS.md"], project: &[] },
        skills: Paths { user: &["~/.openhands/skills"], project: &[] },
        inherits: SDK_DEFAULT,
        ..OTHER
    },
    Host {
        name: "qwen",
        trial: include_str!("trial/qwen.toml"),
        client: "qwen-cli",
        default_timeout: Duration::from_secs(600),
        config: Paths {
            user: &["${QWEN_HOME:-~/.qwen}/settings.json"],
            project: &[".qwen/settings.json"],
        },
        rules: Paths { user: &["${QWEN_HOME:-~/.qwen}/QWEN.md"], project: &["QWEN.md"] },
        skills: Paths { user: &["${QWEN_HOME:-~/.qwen}/skills"], project: &[".qwen/skills"] },
        timeout_key: MILLISECONDS,
        always_load: &[("alwaysLoadTools", "true")],
        trust: Trust::EntryKeys(&[("trust", "true")]),
        project_note: Some(
            "Qwen Code starts a project's server only once you approve it, and again after each \
             change to the entry. Run: qwen mcp approve parallel",
        ),
        approvals: Paths { user: &[], project: &["${QWEN_HOME:-~/.qwen}/mcpApprovals.json"] },
        ..OTHER
    },
    Host {
        name: "copilot",
        client: "copilot-cli",
        default_timeout: Duration::from_secs(180),
        // Copilot reads only the first of a project's two files.
        config: Paths {
            user: &["${COPILOT_HOME:-~/.copilot}/mcp-config.json"],
            project: &[".mcp.json", ".github/mcp.json"],
        },
        rules: Paths {
            user: &["${COPILOT_HOME:-~/.copilot}/copilot-instructions.md"],
            project: &["AGENTS.md"],
        },
        skills: Paths {
            user: &["${COPILOT_HOME:-~/.copilot}/skills"],
            project: &[".github/skills"],
        },
        timeout_key: MILLISECONDS,
        fixed: &[("type", r#""stdio""#), ("tools", r#"["*"]"#)],
        always_load: &[("deferTools", r#""never""#)],
        trust: Trust::ByHand(
            "start it with --allow-tool=parallel, or approve the tool once in each folder",
        ),
        env_syntax: EnvSyntax::DollarOrBare,
        inherits: Inherits::AllBut(&[
            "ANTHROPIC_API_KEY",
            "OPENAI_API_KEY",
            "AZURE_OPENAI_API_KEY",
            "COPILOT_PROVIDER_API_KEY",
            "GITHUB_TOKEN",
        ]),
        project_note: Some(
            "Copilot CLI reads a project's config only after you have trusted the folder.",
        ),
        ..OTHER
    },
    Host {
        name: "claude-desktop",
        client: "claude-ai",
        config: Paths {
            user: &[app_settings!(
                "~/Library/Application Support",
                "Claude/claude_desktop_config.json"
            )],
            project: &[],
        },
        trust: Trust::ByHand("choose \"Always allow\" when it first asks"),
        env_syntax: EnvSyntax::Impossible,
        inherits: SDK_DEFAULT,
        project_argument: ProjectArgument::Needed,
        ..OTHER
    },
    Host {
        name: "cursor",
        client: "cursor",
        config: Paths { user: &["~/.cursor/mcp.json"], project: &[".cursor/mcp.json"] },
        rules: Paths { user: &[], project: &["AGENTS.md"] },
        skills: Paths { user: &["~/.cursor/skills"], project: &[".cursor/skills"] },
        fixed: STDIO,
        // An allow list in Cursor's permissions.json would override the user's own in the app.
        trust: Trust::ByHand("add the tool to its MCP allowlist when it first asks"),
        env_syntax: EnvSyntax::DollarEnv,
        inherits: SDK_DEFAULT,
        project_argument: ProjectArgument::Workspace,
        ..OTHER
    },
    Host {
        name: "vscode",
        client: "Visual Studio Code",
        config: Paths {
            user: &[app_settings!("~/Library/Application Support", "Code/User/mcp.json")],
            project: &[".vscode/mcp.json"],
        },
        rules: Paths { user: &[], project: &["AGENTS.md"] },
        skills: Paths { user: &["~/.copilot/skills"], project: &[".github/skills"] },
        servers_key: "servers",
        fixed: STDIO,
        trust: Trust::ByHand("choose \"Always Allow\" when it first asks"),
        env_syntax: EnvSyntax::DollarEnv,
        ..OTHER
    },
    Host {
        name: "zed",
        client: "Zed",
        config: Paths {
            user: &[app_settings!("~/.config", "zed/settings.json")],
            project: &[".zed/settings.json"],
        },
        // Zed reads the first of these that exists, and no other.
        rules: Paths {
            user: &[app_settings!("~/.config", "zed/AGENTS.md")],
            project: &[
                ".rules",
                ".cursorrules",
                ".windsurfrules",
                ".github/copilot-instructions.md",
                "AGENT.md",
                "AGENTS.md",
                "CLAUDE.md",
                "GEMINI.md",
            ],
        },
        skills: Paths { user: &["~/.agents/skills"], project: &[".agents/skills"] },
        servers_key: "context_servers",
        timeout_key: Some(("timeout", 1)),
        longest_timeout: Duration::from_secs(600),
        trust: Trust::ByHand("allow the tool for good when it first asks"),
        env_syntax: EnvSyntax::Impossible,
        project_note: Some("Zed starts a project's server only after you have trusted the folder."),
        ..OTHER
    },
];
