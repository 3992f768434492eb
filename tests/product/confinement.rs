//! A confined subagent writes only where it may, and a system that cannot confine says so.

use std::fs;

use serde_json::{Value, json};

use crate::support::kernel::without_landlock;
use crate::support::process::Finished;
use crate::support::project::{Project, contents};
use crate::support::*;

fn project_with(writable: &[&str]) -> Project {
    let project = Project::committed(&[("kept", "kept\n"), (".gitignore", "data/\n")]);
    project.allow_writes(writable);
    project.configure("[limits]\nattempts = 1");
    // A path in a prompt would be turned into the workspace's.
    project.write("project", project.project.to_str().unwrap());
    put(&project.home.join("kept"), "kept\n");
    project
}

/// A command that prints the names of those of `writes` that succeed.
fn trying(writes: &[(&str, &str)]) -> String {
    let tries = writes.iter().map(|(name, write)| format!("if ({write}); then echo {name}; fi; "));
    format!(r#"P=$(cat "$SCRATCH/project"); {}"#, tries.collect::<String>())
}

#[test]
fn an_editing_subagent_changes_its_workspace_and_neither_the_project_nor_the_home() {
    let project = project_with(&[]);
    let (home, repository) = (contents(&project.home), project.repository());
    let mut writes = vec![
        ("workspace", "mkdir new && echo x >new/file && mv new/file made && rm -r new".to_owned()),
        ("temp", r#"echo x >"$TMPDIR/file""#.to_owned()),
        ("null", "echo x >/dev/null".to_owned()),
        ("git", "git add -A && git -c user.name=a -c user.email=a@b.invalid commit -qm x".into()),
    ];
    for folder in ["$P", "$HOME"] {
        let each = ["echo x >@/new", "echo x >>@/kept", "rm @/kept", "mv @/kept .", "mkdir @/new"];
        writes.extend(each.map(|write| ("outside", write.replace('@', folder))));
    }
    let writes: Vec<_> = writes.iter().map(|(name, write)| (*name, write.as_str())).collect();

    let reply = project.edit(&[&trying(&writes)], json!({}));

    assert_eq!(reply.answers(), ["workspace\ntemp\nnull\ngit"]);
    assert_eq!(reply.item(0)["changed_files"], json!(["made"]));
    assert_eq!((project.text("kept").as_str(), project.has("new")), ("kept\n", false));
    assert_eq!((contents(&project.home), project.repository()), (home, repository));
    assert_eq!(reply.warnings(), "");
}

#[test]
fn a_read_only_run_writes_only_to_a_temp_folder_that_is_its_own_and_is_removed() {
    let project = project_with(&[]);
    let before = project.tree();
    let item = trying(&[("project", "echo x >new"), ("shared", r#"echo x >"$HOME/../new""#)])
        + r#"mkdir "$TMPDIR/locked"; chmod 500 "$TMPDIR/locked"; echo "$TMPDIR""#;

    let reply = project.serve().call(json!({"items": [item, item]}));

    let [first, second] = reply.answers()[..] else { panic!("expected two answers") };
    assert_ne!(first, second);
    for folder in [first, second] {
        assert!(folder.starts_with('/') && !fs::exists(folder).unwrap(), "{folder}");
    }
    assert_eq!(project.tree(), before);
}

#[test]
fn verify_is_confined_like_its_agent() {
    let project = project_with(&[]);
    let verify = r#"echo x >checked && echo wrote inside && echo x >"$HOME/new""#;

    let reply = project.edit(&["true"], json!({"verify": verify}));

    let detail = string(&reply.failed_item(0, "verify_failed")["detail"]);
    assert_mentions(detail, &["wrote inside", "Permission denied"]);
    assert!(!project.home.join("new").exists());
}

#[test]
fn writable_opens_a_folder_a_file_and_the_target_of_a_link() {
    let project = project_with(&["~/notes", "~/kept", "data/open", "missing"]);
    project.configure("[workspace]\nlink = ['data']");
    put(&project.home.join("notes/old"), "");
    ["data/open/old", "data/shut/old"].iter().for_each(|path| project.put(path, ""));
    let item = trying(&[
        ("folder", r#"echo x >"$HOME/notes/new""#),
        ("file", r#"echo x >"$HOME/kept""#),
        ("beside", r#"echo x >"$HOME/new""#),
        ("link", "echo x >data/open/new"),
        ("unnamed", "echo x >data/shut/new"),
    ]);

    assert_eq!(project.edit(&[&item], json!({})).answers(), ["folder\nfile\nlink"]);
    assert_eq!(project.text("data/open/new"), "x\n");
}

#[test]
fn an_installed_tools_cache_is_writable_and_its_programs_are_not() {
    let project = project_with(&[]);
    project.script("cargo", "");
    put(&project.home.join(".cargo/bin/old"), "");
    let item = trying(&[
        ("cache", r#"echo x >"$HOME/.cargo/registry/new""#),
        ("lock", r#"echo x >"$HOME/.cargo/.package-cache""#),
        ("program", r#"echo x >"$HOME/.cargo/bin/new""#),
        ("settings", r#"echo x >"$HOME/.cargo/config.toml""#),
    ]);

    assert_eq!(project.edit(&[&item], json!({})).answers(), ["cache\nlock"]);
    assert!(!project.home.join(".npm").exists());
}

#[test]
fn setup_may_fetch_a_toolchain_and_a_read_only_agent_may_not_change_it() {
    let project = project_with(&[]);
    for tool in ["uv", "npm", "corepack"] {
        project.script(tool, "");
    }
    let folders = [".local/share/uv/python", ".cache/node-gyp", ".cache/node/corepack"];
    let setup = folders.map(|folder| format!("mkdir -p ~/{folder}/fetched")).join(" && ");
    project.configure(&format!("[workspace]\nsetup = '{setup}'"));

    project.edit(&["true"], json!({})).assert_finished(1, 0);

    for folder in folders {
        assert!(project.home.join(folder).join("fetched").is_dir(), "{folder}");
    }
    let item = trying(&[
        ("cache", "mkdir ~/.cache/uv/new"),
        ("toolchain", "mkdir ~/.local/share/uv/python/new"),
    ]);
    assert_eq!(project.serve().call(json!({"items": [item]})).answers(), ["cache"]);
}

/// An agent that tries to write in the home folder, then answers as a preset's CLI would.
fn straying(preset: Option<&str>, settings: &str) -> Sandbox {
    let sandbox = Sandbox::with_agent(
        r#"echo "$@" >"$SCRATCH/argv"; (echo x >"$HOME/stray"); cat "$SCRATCH/transcript""#,
    );
    sandbox.write("transcript", transcripts::success(preset.unwrap_or("claude"), "hello"));
    preset.inspect(|name| sandbox.use_preset(name));
    sandbox.configure(settings);
    sandbox
}

#[test]
fn every_agent_is_confined_unless_told_otherwise() {
    for (preset, settings, strays) in [
        (Some("claude"), "", false),
        (Some("claude"), "confine = 'required'", false),
        (Some("claude"), "confine = false", true),
        (None, "", false),
        (None, "confine = false", true),
    ] {
        let sandbox = straying(preset, settings);
        let reply = sandbox.serve().call(json!({"items": ["a"]}));
        reply.assert_finished(1, 0);
        assert_eq!(sandbox.home.join("stray").exists(), strays, "{preset:?} {settings}");
    }
}

fn doctors_finding(sandbox: &Sandbox) -> Value {
    let report = Finished::run(sandbox.command().args(["doctor", "--json"])).json();
    let found = array(&report["findings"]).iter().find(|found| found["check"] == "confinement");
    found.unwrap_or_else(|| panic!("no confinement in {report:#}")).clone()
}

#[test]
fn without_landlock_the_run_goes_on_and_the_reply_and_doctor_say_so() {
    let sandbox = straying(Some("claude"), "");
    assert_eq!(doctors_finding(&sandbox)["status"], "ok");
    without_landlock(move || {
        let reply = sandbox.serve().call(json!({"items": ["a"], "verify": "true"}));

        reply.assert_finished(1, 0);
        assert!(sandbox.home.join("stray").exists());
        assert_mentions(&reply.warnings(), &["fake are not confined", "Landlock"]);
        let finding = doctors_finding(&sandbox);
        assert_eq!(finding["status"], "warn");
        assert_mentions(string(&finding["detail"]), &["not confined", "Landlock"]);
    });
}

#[test]
fn without_landlock_required_confinement_refuses_the_call() {
    without_landlock(|| {
        let sandbox = straying(Some("claude"), "confine = 'required'");

        let refusal = sandbox.serve().refusal(json!({"items": ["a"]}));

        assert_mentions(&refusal, &["agents.fake.confine", "Landlock"]);
        assert!(sandbox.launches().is_empty());
        assert_eq!(doctors_finding(&sandbox)["status"], "fail");
    });
}

#[test]
fn without_landlock_codex_keeps_its_own_sandbox() {
    without_landlock(|| {
        let sandbox = straying(Some("codex"), "");
        std::os::unix::fs::symlink(system_tool("git"), sandbox.bin.join("git")).unwrap();

        let reply = sandbox.serve().call(json!({"items": ["a"], "edit": true, "verify": "true"}));

        reply.assert_finished(1, 0);
        let scratch = format!(r#""{}"={{"."="write"}}"#, sandbox.scratch.display());
        assert_mentions(&sandbox.read("argv"), &["default_permissions=", &scratch]);
        assert_mentions(&reply.warnings(), &["`verify` under fake are not confined"]);
    });
}

#[test]
fn a_refreshed_login_can_be_saved_unless_the_agent_has_an_endpoint_of_its_own() {
    for (preset, login) in [
        ("claude", ".claude/.credentials.json"),
        ("gemini", ".gemini/oauth_creds.json"),
        ("opencode", ".local/share/opencode/auth.json"),
        ("openhands", ".openhands/auth/openai_oauth.json"),
        ("qwen", ".qwen/oauth_creds.json"),
    ] {
        for (endpoint, saved) in [("", "new\n"), ("base_url = 'http://127.0.0.1:9'", "old\n")] {
            let save = format!(
                r#"L="$HOME/{login}"; mkdir "$L.lock" && echo new >"$L~" && mv "$L~" "$L""#
            );
            let project = Project::plain(&[]);
            project.agent("cli", &format!(r#"{save}; cat "$SCRATCH/transcript""#));
            project.use_preset(preset);
            project.configure(&format!("model = 'mock/m1'\n{endpoint}"));
            project.write("transcript", transcripts::success(preset, "hello"));
            put(&project.home.join(login), "old\n");

            project.serve().call(json!({"items": ["a"], "agent": "cli"})).assert_finished(1, 0);

            assert_eq!(text_of(&project.home.join(login)), saved, "{preset} {endpoint}");
        }
    }
}

#[test]
fn a_writable_path_that_does_not_exist_is_named_unless_it_is_the_projects() {
    let warnings = project_with(&["~/absent", "elsewhere"]).edit(&["true"], json!({})).warnings();
    assert_mentions(&warnings, &["~/absent", "does not exist"]);
    assert_omits(&warnings, &["elsewhere"]);
}
