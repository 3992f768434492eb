//! With no setting, a subagent, its checks and `setup` can neither read secrets nor write to the user's files.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::process::Finished;
use crate::support::project::{Project, contents};
use crate::support::*;

const SECRET: &str = "made-up-secret-of-the-user";

fn project() -> Project {
    let project = Project::committed(&[
        ("kept", "kept\n"),
        (".gitignore", ".env\nprivate/\n"),
        (".env.example", "NAME=public\n"),
    ]);
    project.put(".env", format!("TOKEN={SECRET}\n"));
    // A path in a prompt would be turned into the workspace's.
    project.write("project", project.project.to_str().unwrap());
    project
}

/// A command that prints each of `paths` that it can read.
fn reading(paths: &[&str]) -> String {
    let tries =
        paths.iter().map(|path| format!("if cat {path} >/dev/null; then echo '{path}'; fi; "));
    format!(r#"P=$(cat "$SCRATCH/project"); {}"#, tries.collect::<String>())
}

/// What a subagent can read of `paths`, which is the same in both kinds of run.
#[track_caller]
fn readable(project: &Project, paths: &[&str]) -> Vec<String> {
    let [read_only, editing] = [false, true].map(|edit| {
        let reply =
            project.serve().call(json!({"items": [reading(paths)], "edit": edit, "agent": "fake"}));
        reply.answers()[0].lines().filter(|line| *line != "done").map(str::to_owned).collect()
    });
    assert_eq!(read_only, editing);
    read_only
}

#[test]
fn the_projects_untracked_secret_files_cannot_be_read_and_its_other_files_can() {
    let project = project();
    for path in ["api/.env.local", "private/deep/server.key", "../.env"] {
        project.put(path, SECRET);
    }
    project.put("tls.pem", "-----BEGIN PRIVATE KEY-----");
    project.put("ca.pem", "-----BEGIN CERTIFICATE-----");
    project.put("api/main.py", "");
    let open = ["$P/kept", "$P/.env.example", "$P/ca.pem", "$P/api/main.py"];
    let secret =
        ["$P/.env", "$P/api/.env.local", "$P/private/deep/server.key", "$P/../.env", "$P/tls.pem"];

    assert_eq!(readable(&project, &[&open[..], &secret].concat()), open);
}

#[test]
fn the_usual_stores_and_other_agents_logins_cannot_be_read_by_any_name() {
    let project = project();
    let home = &project.home;
    for path in [
        ".ssh/id_ed25519",
        ".aws/credentials",
        ".netrc",
        ".config/gh/hosts.yml",
        ".codex/auth.json",
        ".cargo/credentials.toml",
        "dotfiles/id_rsa",
        "dotfiles/gnupg/key",
    ] {
        put(&home.join(path), SECRET);
    }
    for path in [".gitconfig", ".cargo/bin/tool", ".config/git/ignore", "dotfiles/vimrc"] {
        put(&home.join(path), "");
    }
    symlink(home.join("dotfiles/id_rsa"), home.join(".ssh/id_rsa")).unwrap();
    symlink("dotfiles/gnupg", home.join(".gnupg")).unwrap();
    symlink(".ssh", home.join("keys")).unwrap();
    symlink("/dev/null", home.join(".bash_history")).unwrap();
    symlink(home.join(".aws/credentials"), project.project.join("notes")).unwrap();
    fs::hard_link(home.join(".netrc"), home.join("netrc-too")).unwrap();
    let open = [
        "~/.gitconfig",
        "~/.cargo/bin/tool",
        "~/.config/git/ignore",
        "~/dotfiles/vimrc",
        "/dev/null",
    ];
    let secret = [
        "~/.ssh/id_ed25519",
        "~/.ssh/id_rsa",
        "~/keys/id_ed25519",
        "~/.gnupg/key",
        "~/.netrc",
        "~/netrc-too",
        "~/.config/gh/hosts.yml",
        "~/.codex/auth.json",
        "~/.cargo/credentials.toml",
        "notes",
        "/proc/$PPID/environ",
    ];

    assert_eq!(readable(&project, &[&open[..], &secret].concat()), open);
}

#[test]
fn no_thread_of_the_worker_can_be_inspected() {
    let project = project();
    let opens =
        r#"for part in mem environ maps fd/0; do (exec <"$thread/$part") && echo "$part"; done"#;
    let probe = format!("for thread in /proc/$PPID/task/*; do echo thread; {opens}; done; true");

    let reply = project.serve().call(json!({"items": [probe], "agent": "fake"}));

    // The second thread is the confined one, which starts the subagent.
    assert_eq!(reply.answers()[0].lines().collect::<Vec<_>>(), ["thread", "thread"]);
}

#[test]
fn no_file_that_a_credential_comes_from_can_be_read() {
    let project = project();
    project.configure("credentials.MINE = { env_file = '~/shared' }");
    project.agent("other", "");
    project.configure("credentials.THEIRS = { env_file = '~/shared' }");
    project.configure("credentials.FILED = { file = 'filed' }");
    project.configure("credentials.RUN = { command = ['sh', '-c', 'cat ~/printed | head -n 1'] }");
    project.configure("env.SERVICE_TOKEN = 'made-up-literal-token'");
    put(&project.home.join("shared"), format!("MINE=made-up-own-key\nTHEIRS={SECRET}\n"));
    put(&project.config.with_file_name("filed"), SECRET);
    put(&project.home.join("printed"), SECRET);
    put(&project.home.join("plain"), "");
    let paths = [
        "~/shared",
        "~/.config/parallel-subagents/filed",
        "~/printed",
        "~/.config/parallel-subagents/config.toml",
        "~/plain",
    ];

    assert_eq!(readable(&project, &paths), ["~/plain"]);
}

#[test]
fn readable_opens_a_file_a_folder_or_one_file_in_a_folder_and_nothing_else() {
    let project = project();
    project.configure("readable = ['.env', '~/.aws', '~/.ssh/known_hosts']");
    for path in [".aws/credentials", ".ssh/known_hosts", ".ssh/id_rsa"] {
        put(&project.home.join(path), SECRET);
    }
    let open = ["$P/.env", "~/.aws/credentials", "~/.ssh/known_hosts"];

    assert_eq!(readable(&project, &[&open[..], &["~/.ssh/id_rsa"]].concat()), open);
}

#[test]
fn a_secret_file_that_workspaces_are_given_can_be_read_there() {
    for key in ["copy", "link"] {
        let project = project();
        project.configure(&format!("[workspace]\n{key} = ['.env']"));
        assert_eq!(project.edit(&[&reading(&[".env"])], json!({})).answers(), [".env"], "{key}");
    }
}

#[test]
fn a_writable_folder_does_not_open_the_secrets_in_it() {
    let project = project();
    project.allow_writes(&["~"]);
    put(&project.home.join(".ssh/id_rsa"), SECRET);
    let moves = r#"ln ~/.ssh/id_rsa "$TMPDIR/key" || true; mv ~/.ssh/id_rsa "$TMPDIR/key" || true"#;
    let item = format!("{moves}; {}", reading(&["~/.ssh/id_rsa", "$TMPDIR/key"]));

    assert_eq!(project.serve().call(json!({"items": [item]})).answers(), ["done"]);
}

#[test]
fn a_later_item_reads_a_file_saved_meanwhile_and_not_a_new_secret() {
    let project = project();
    let items = ["mark first; gate first".to_owned(), reading(&["kept", "new", "~/.aws/config"])];
    let mut server = project.serve();
    let call = server.start(json!({"items": items, "max_parallel": 1}));
    project.wait_for_marks("first", 1);

    project.sh("echo saved >kept~ && mv kept~ kept && echo x >new");
    put(&project.home.join(".aws/config"), SECRET);
    project.open("first");

    assert_eq!(server.reply(call).answers(), ["done", "kept\nnew"]);
}

#[test]
fn an_item_finds_nothing_that_the_last_one_left_in_the_temp_folder() {
    let item = r#"ls -A "$TMPDIR"; mkdir "$TMPDIR/a"; touch "$TMPDIR/a/b"; chmod 500 "$TMPDIR/a""#;
    let reply = project().serve().call(json!({"items": [item, item], "max_parallel": 1}));
    assert_eq!(reply.answers(), ["done", "done"]);
}

#[test]
fn npm_keeps_its_settings_and_loses_its_token() {
    let project = project();
    let settings = "registry=http://127.0.0.1:9/\n";
    put(&project.home.join(".npmrc"), format!("{settings}//127.0.0.1:9/:_authToken={SECRET}\n"));
    let item = format!(r#"cat "$NPM_CONFIG_USERCONFIG"; {}"#, reading(&["~/.npmrc"]));
    assert_eq!(project.serve().call(json!({"items": [item]})).answers(), [settings.trim()]);

    put(&project.home.join(".npmrc"), settings);
    assert_eq!(readable(&project, &["~/.npmrc"]), ["~/.npmrc"]);
}

#[test]
fn a_command_that_is_a_known_cli_keeps_its_own_login_and_no_other() {
    let project = project();
    let save =
        r#"echo new >~/.claude/saved && cat ~/.claude/.credentials.json; cat ~/.codex/auth.json"#;
    project.agent("claude", &format!("{save}; true"));
    put(&project.home.join(".claude/.credentials.json"), "its own");
    put(&project.home.join(".codex/auth.json"), SECRET);

    let reply = project.serve().call(json!({"items": ["a"], "agent": "claude"}));

    assert_eq!(reply.answers(), ["its own"]);
}

#[test]
fn a_preset_reads_its_login_only_when_that_pays_and_its_check_never_does() {
    for (settings, seen) in
        [("", "login"), ("env.ANTHROPIC_API_KEY = 'made-up-key-of-some-length'", "")]
    {
        let sandbox =
            Sandbox::with_preset("claude", r#"cat ~/.claude/.credentials.json >"$SCRATCH/seen""#);
        sandbox.configure(settings);
        put(&sandbox.home.join(".claude/.credentials.json"), "login");

        let verify = "! cat ~/.claude/.credentials.json";
        sandbox.serve().call(json!({"items": ["a"], "verify": verify})).assert_finished(1, 0);

        assert_eq!(sandbox.read("seen"), seen);
    }
}

#[test]
fn a_command_agent_in_a_read_only_run_leaves_the_tree_as_it_was() {
    let project = project();
    project.put("untracked", "mine\n");
    let before = (project.tree(), project.repository());
    let items = ["rm untracked", "echo x >>kept", "mv kept moved", "git add -A", "mkdir new"];

    let reply = project.serve().call(json!({"items": items}));

    assert_eq!(reply.data["completed"], 0);
    assert_eq!((project.tree(), project.repository()), before);
}

#[test]
fn a_command_agent_in_an_editing_run_changes_no_neighbour_and_no_original() {
    let project = project();
    project.put("../sibling/lib.txt", "theirs\n");
    let before = project.tree();
    let items = [
        "cat ../sibling/lib.txt && echo x >../sibling/lib.txt",
        r#"echo x >"$(cat "$SCRATCH/project")/kept""#,
    ];

    let reply = project.edit(&items, json!({"hold": true}));

    for index in 0..2 {
        let detail = string(&reply.failed_item(index, "exit_code")["detail"]);
        assert_mentions(detail, &["confined", "`writable` in [agents.fake]"]);
    }
    assert_eq!((project.text("../sibling/lib.txt"), project.tree()), ("theirs\n".into(), before));
}

#[test]
fn setup_is_confined_as_a_check_is() {
    for (command, setting) in
        [(r#"ln -s "$PWD" ~/tool"#, "`writable`"), ("cat ~/.netrc", "`readable`")]
    {
        let project = project();
        project.configure(&format!("[workspace]\nsetup = 'touch made && {command}'"));
        put(&project.home.join(".netrc"), SECRET);
        let before = contents(&project.home);

        let reply = project.edit(&["true"], json!({}));

        assert_mentions(&reply.data.to_string(), &["setup", "confined", setting]);
        assert_eq!((contents(&project.home), project.launches()), (before, Vec::new()));
        assert_omits(&project.stored_text(), &[SECRET]);
    }
}

#[test]
fn a_failure_on_a_hidden_file_names_the_file_and_the_setting() {
    for (item, verify, reason) in
        [("cat .env", "true", "exit_code"), ("true", "cat ./.env", "verify_failed")]
    {
        let project = project();

        let reply = project.serve().call(json!({"items": [item], "verify": verify}));

        let detail = string(&reply.failed_item(0, reason)["detail"]);
        assert_mentions(detail, &["confined", "project/.env", "`readable` in [agents.fake]"]);
        assert_omits(&project.stored_text(), &[SECRET]);
    }
}

#[test]
fn a_check_too_long_for_an_argument_still_runs_when_the_temp_folder_holds_a_secret() {
    let project = project();
    let verify = format!("true {}", "x".repeat(70_000));
    project.serve().call(json!({"items": ["true"], "verify": verify})).assert_finished(1, 0);
}

fn doctors_findings(project: &Project) -> Vec<Value> {
    let report = Finished::run(project.command().args(["doctor", "--json"])).json();
    let is_ours = |found: &&Value| ["reads", "confinement"].contains(&string(&found["check"]));
    array(&report["findings"]).iter().filter(is_ours).cloned().collect()
}

#[test]
fn doctor_tries_what_an_agent_can_read_and_write() {
    let project = project();
    project.configure("readable = ['~/.aws']");
    put(&project.home.join(".ssh/id_rsa"), SECRET);
    put(&project.home.join(".aws/config"), SECRET);
    let before = (project.tree(), contents(&project.home));

    let [writes, reads] = &doctors_findings(&project)[..] else { panic!("expected two findings") };

    assert_eq!((&writes["status"], &reads["status"]), (&json!("ok"), &json!("ok")));
    assert_mentions(string(&writes["detail"]), &["refused", project.scratch.to_str().unwrap()]);
    assert_mentions(string(&reads["detail"]), &["refused", "/.ssh", "/.env", "may read ~/.aws"]);
    assert_eq!((project.tree(), contents(&project.home)), before);

    project.configure("confine = false");
    let before = (project.tree(), contents(&project.home));
    let [writes, reads] = &doctors_findings(&project)[..] else { panic!("expected two findings") };
    assert_eq!((&writes["status"], &reads["status"]), (&json!("warn"), &json!("warn")));
    assert_mentions(string(&reads["detail"]), &["can read", "/.ssh"]);
    assert_eq!((project.tree(), contents(&project.home)), before);
}
