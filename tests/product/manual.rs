//! The README and the manual say what the program does.

use std::collections::BTreeSet;
use std::path::PathBuf;

use regex::Regex;
use serde_json::{Value, json};

use crate::support::checkout::{self, blocks, files};
use crate::support::transcripts::success;
use crate::support::{Sandbox, assert_mentions, string, text_of};

fn pages() -> Vec<PathBuf> {
    let others = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"];
    [files(&checkout::path("docs")), others.map(checkout::path).into()].concat()
}

fn captures(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// The names in backticks in the first column of a section's tables.
fn first_column(page: &str, heading: &str) -> BTreeSet<String> {
    let text = checkout::text(page);
    let section = text.split_once(heading).unwrap().1.split("\n## ").next().unwrap();
    let cells = section.lines().filter_map(|row| row.strip_prefix("| ")?.split(" |").next());
    cells.flat_map(|cell| captures("`([^`]+)`", cell)).collect()
}

fn source_text() -> String {
    files(&checkout::path("src")).iter().map(|path| text_of(path)).collect()
}

#[test]
fn the_tool_reference_names_every_reply_field_and_failure_reason() {
    let reply = Sandbox::with_agent("exit 1").cli(&["run", "--json", "a"]).json();
    let page = checkout::text("docs/formats.md");
    for field in reply.as_object().unwrap().keys() {
        assert_mentions(&page, &[&format!("`{field}`")]);
    }
    let outcome = checkout::text("src/domain/outcome.rs");
    let variants = outcome.split_once("pub enum Reason {").unwrap().1.split_once('}').unwrap().0;
    let reasons = first_column("docs/formats.md", "## Failure reasons");
    assert_eq!(
        reasons.iter().map(|reason| reason.replace('_', "")).collect::<BTreeSet<_>>(),
        captures(r"(\w+),", &variants.to_lowercase())
    );
}

#[test]
fn the_config_reference_names_every_variable_that_is_read_or_passed() {
    let manual: String = pages().iter().map(|page| text_of(page)).collect();
    let source = source_text();
    let documented = captures("(PARALLEL_[A-Z_]+[A-Z])", &manual);
    for variable in captures(r#""(PARALLEL_[A-Z_]+[A-Z])""#, &source) {
        assert!(documented.contains(&variable), "{variable} is in no page");
    }
}

#[test]
fn the_example_config_shows_every_key_and_fits_the_schema() {
    let schema = Sandbox::empty().cli(&["schema"]).expect_code(0).json();
    let example = checkout::text("config.example.toml");
    let words = captures(r"(\w+)", &Regex::new("#.*").unwrap().replace_all(&example, ""));
    let tables = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    for key in
        tables.filter_map(|table| table["properties"].as_object()).flat_map(|keys| keys.keys())
    {
        assert!(words.contains(key), "config.example.toml lacks {key}");
    }
    jsonschema::validate(&schema, &toml::from_str(&example).unwrap()).unwrap();
    for wrong in [
        json!({"limits": {"max_paralel": 2}}),
        json!({"agents": {"a": {"confine": "yes"}}}),
        json!({"agents": {"a": {"credentials": {"KEY": "a value"}}}}),
        json!({"agents": {"a": {"launcher": "pbs"}}}),
    ] {
        assert!(!jsonschema::is_valid(&schema, &wrong), "{wrong}");
    }
}

#[test]
fn every_config_in_the_manual_loads() {
    let (sandbox, mut loaded) = (Sandbox::empty(), 0);
    for page in pages().iter().map(|page| text_of(page)) {
        let is_config = |block: &&str| {
            ["[agents.", "[limits]", "[workspace]"].iter().any(|table| block.contains(table))
        };
        for block in blocks(&page, "toml").into_iter().filter(is_config) {
            let config = sandbox.write("config.toml", block);
            sandbox.cli(&["--config", config.to_str().unwrap(), "describe"]).expect_code(0);
            loaded += 1;
        }
    }
    assert!(loaded >= 3, "{loaded}");
}

#[test]
fn the_readmes_demo_completes_with_no_model() {
    let printed = Sandbox::empty().cli(&["demo"]).expect_code(0).stdout;
    assert_mentions(
        &printed,
        &["launched 6, completed 6", "The third floor moves on 14 March (57 words)"],
    );
}

#[test]
fn the_readmes_entry_gives_the_agent_a_token_for_its_key() {
    let entry: Value =
        serde_json::from_str(blocks(&checkout::text("README.md"), "json")[1]).unwrap();
    let sandbox = Sandbox::empty();
    let answer = success("claude", "it arrived");
    sandbox.script(
        "claude",
        &format!("[ \"${{ANTHROPIC_API_KEY%%-*}}\" = relay ] && cat <<'END'\n{answer}\nEND"),
    );
    let expanded =
        |value| if string(value) == "${ANTHROPIC_API_KEY}" { "made-up-key" } else { string(value) };
    let env = entry["mcpServers"]["parallel"]["env"].as_object().unwrap();
    let env: Vec<_> = env.iter().map(|(name, value)| (name.as_str(), expanded(value))).collect();
    assert_eq!(sandbox.serve_with(&env).call(json!({"items": ["a"]})).answers(), ["it arrived"]);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        for link in captures(r"\]\(([^):]+)\)", &text_of(&page)) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{}: {link}", page.display());
            let slug = |heading: &String| {
                heading.to_lowercase().replace(' ', "-").replace(['.', '/', '\'', '`', ','], "")
            };
            let has_heading = || {
                captures("(?m)^#+ (.+)$", &text_of(&target))
                    .iter()
                    .any(|heading| slug(heading) == anchor)
            };
            assert!(anchor.is_empty() || has_heading(), "{}: {link}", page.display());
        }
    }
}

#[test]
fn imports_point_down_the_code_map() {
    let map = checkout::text("docs/ARCHITECTURE.md");
    let map = map.split_once("## Code map").unwrap().1.split_once("\n## ").unwrap().0;
    let rank = |layer: &str| {
        map.find(&format!("`{layer}/`")).unwrap_or_else(|| panic!("{layer} is not in the map"))
    };
    let src = checkout::path("src");
    let is_in_a_layer = |path: &&PathBuf| {
        path.extension().is_some_and(|kind| kind == "rs") && path.parent() != Some(&src)
    };
    for path in files(&src).iter().filter(is_in_a_layer) {
        let own = path.strip_prefix(&src).unwrap().iter().next().unwrap().to_str().unwrap();
        let text = text_of(path);
        let grouped = captures(r"crate::\{([^}]+)\}", &text);
        let grouped = grouped.iter().flat_map(|group| captures(r"(?:^|,)\s*(\w+)", group));
        for used in grouped.chain(captures(r"crate::(\w+)", &text)) {
            assert!(rank(&used) >= rank(own), "{} imports {used}", path.display());
        }
    }
}

#[test]
fn the_guide_for_contributors_names_files_that_exist() {
    let named =
        captures(r"`((?:src|tests|docs|\.ci)/[\w./-]+)`", &checkout::text("CONTRIBUTING.md"));
    assert!(named.len() > 10);
    for path in named.iter().filter(|path| !path.contains("NAME")) {
        assert!(checkout::path(path).exists(), "{path}");
    }
}
