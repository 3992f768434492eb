//! docs/reference.md is made from what the binary serves, prints and accepts.

use serde_json::Value;

use crate::support::{Sandbox, checkout, string};

const OPENING: &str = "# Reference

This page is generated from the source. To update it, run `UPDATE_SNAPSHOTS=1 cargo test snapshot`.
";

const TABLES: [(&str, &str); 9] = [
    ("At the top", ""),
    ("[limits]", "Limits"),
    ("[workspace]", "WorkspaceConfig"),
    ("[agents.NAME]", "AgentConfig"),
    ("[agents.NAME.prices]", "Prices"),
    ("[agents.NAME.mcp_servers.NAME]", "McpServerConfig"),
    ("[agents.NAME.launcher]", "Launcher"),
    ("[agents.NAME.launcher.slurm]", "Slurm"),
    ("[agents.NAME.launcher.ssh]", "Ssh"),
];

/// A key that only opens another table has no description, and no line.
fn entries(schema: &Value) -> String {
    let mut text = String::new();
    for (name, property) in schema["properties"].as_object().unwrap() {
        let Some(description) = property["description"].as_str() else { continue };
        text += &format!("- `{name}`: {}", description.replace('\n', " ").replace('*', "\\*"));
        if let default @ (Value::Bool(_) | Value::Number(_) | Value::String(_)) =
            &property["default"]
        {
            text += &format!(" Default: `{default}`.");
        }
        text += "\n";
    }
    text
}

fn commands(sandbox: &Sandbox, parent: &[&str]) -> String {
    let help = sandbox.cli(&[parent, &["--help"]].concat()).expect_code(0).stdout;
    let listed = help.split_once("Commands:\n").unwrap().1.split_once("\n\n").unwrap().0;
    let entry = |line: &str| {
        let (name, about) = line.trim().split_once(' ').unwrap();
        match name {
            "help" => String::new(),
            "experiment" => commands(sandbox, &[name]),
            _ => format!("- `{}`: {}.\n", [parent, &[name]].concat().join(" "), about.trim()),
        }
    };
    listed.lines().map(entry).collect()
}

#[test]
fn the_reference_page_matches_its_snapshot() {
    let sandbox = Sandbox::empty();
    let tool = sandbox.serve().tool();
    let mut page = format!(
        "{OPENING}\n## Arguments\n\nThe tool is `{}`. These are the words that a model is shown.\n\n{}",
        string(&tool["name"]),
        entries(&tool["inputSchema"])
    );
    page += "\n## Commands\n\n`parallel-subagents COMMAND --help` lists a command's flags.\n\n";
    page += &commands(&sandbox, &[]);
    page += "\n## Config keys\n";
    let config = sandbox.cli(&["schema"]).expect_code(0).json();
    for (heading, name) in TABLES {
        let table = if name.is_empty() { &config } else { &config["definitions"][name] };
        page += &format!("\n### {heading}\n\n{}", entries(table));
    }

    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(checkout::path("docs/reference.md"), &page).unwrap();
    }
    assert_eq!(checkout::text("docs/reference.md"), page);
}
