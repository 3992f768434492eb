//! `install --skill`, and the recipes in it.

use crate::support::*;

const SKILL: &str = "skills/parallel-subagents/SKILL.md";

/// `examples.rs` runs those.
#[test]
fn the_skills_calls_are_on_the_jobs_page() {
    let [skill, jobs] = ["prompts/skill.md", "docs/jobs.md"].map(checkout::text);
    assert_mentions(&jobs, &checkout::blocks(&skill, "json"));
}

#[test]
fn the_skill_is_written_once_and_uninstall_takes_only_it() {
    let sandbox = Sandbox::empty();
    for (scope, root) in [("user", &sandbox.home), ("project", &sandbox.project)] {
        let path = root.join(".claude").join(SKILL);
        let neighbour = root.join(".claude/skills/mine/SKILL.md");
        put(&neighbour, "Mine.");
        let install = |more: &[&str]| {
            sandbox.cli(&[&["install", "claude", "--scope", scope], more].concat()).expect_code(0)
        };
        install(&[]);
        assert!(!path.exists());
        install(&["--skill"]);
        assert!(text_of(&path).starts_with(&checkout::text("prompts/skill.md")));
        assert_omits(&install(&["--skill"]).stdout, &["Updated"]);

        sandbox.cli(&["uninstall", "claude", "--scope", scope]).expect_code(0);
        assert!(!path.parent().unwrap().exists());
        assert_eq!(text_of(&neighbour), "Mine.");
    }
}

#[test]
fn a_skill_that_the_user_wrote_or_edited_is_never_touched() {
    let sandbox = Sandbox::empty();
    let path = sandbox.home.join(".qwen").join(SKILL);
    sandbox.cli(&["install", "qwen", "--skill"]).expect_code(0);
    for own in [text_of(&path).replace("src/", "lib/"), "Mine.".into(), String::new()] {
        put(&path, &own);
        let said = sandbox.cli(&["uninstall", "qwen"]).expect_code(0).stdout;
        assert_mentions(&said, &["Kept", SKILL]);
        let said = sandbox.cli(&["install", "qwen", "--skill"]).expect_code(2).stderr;
        assert_mentions(&said, &[SKILL, "leave out --skill"]);
        assert_eq!(text_of(&path), own);
        assert_omits(&text_of(&sandbox.home.join(".qwen/settings.json")), &[BINARY]);
    }
}

#[test]
fn a_skill_that_two_hosts_read_goes_with_the_last() {
    let sandbox = Sandbox::empty();
    let path = sandbox.home.join(".agents").join(SKILL);
    for host in ["codex", "zed"] {
        sandbox.cli(&["install", host, "--skill"]).expect_code(0);
    }
    assert_mentions(&sandbox.cli(&["uninstall", "codex"]).stdout, &["zed reads it too"]);
    assert!(path.exists());
    sandbox.cli(&["uninstall", "zed"]).expect_code(0);
    assert!(!path.exists());
}
