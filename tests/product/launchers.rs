//! Agents behind a `command` launcher. The node is a script that starts from an empty environment
//! and a home of its own. tests/cluster has the real engines.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use nix::sys::signal::{self, Signal};
use serde_json::json;

use crate::support::process;
use crate::support::project::{LINES, Project, contents, editing};
use crate::support::*;

/// What a node needs to take in a worker.
const NODE_TOOLS: &[&str] = &["cut", "find", "flock", "id", "mktemp", "uname", "wc"];

const NODE: &str = r#"
mark node
cd /
exec env -i HOME="$SCRATCH/node" TMPDIR="$SCRATCH/node" PATH="$PATH" "$@""#;

/// Puts the last agent behind a launcher that runs `preamble` first. `settings` go beside it.
fn add_launcher(project: &Project, preamble: &str, settings: &str) {
    for name in NODE_TOOLS {
        symlink(system_tool(name), project.bin.join(name)).unwrap();
    }
    fs::create_dir(node_home(project)).unwrap();
    let prefix = project.script("to-node", &format!("{preamble}{NODE}"));
    project.configure(&format!("launcher = {{ command = ['{}']{settings} }}", prefix.display()));
}

fn remote(files: &[(&str, &str)]) -> Project {
    let project = Project::committed(files);
    add_launcher(&project, "", "");
    project
}

fn node_home(project: &Project) -> PathBuf {
    project.scratch.join("node")
}

/// Every file with something in it that is left on the node.
fn node_files(project: &Project) -> Vec<PathBuf> {
    let mut folders = vec![node_home(project)];
    let mut files = Vec::new();
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() { &mut folders } else { &mut files }.push(path);
        }
    }
    files.retain(|file| file.metadata().unwrap().len() > 0);
    files
}

/// The run must stop before any launch, and say `words`.
#[track_caller]
fn assert_halts(project: &Project, words: &[&str]) {
    let reply = project.serve().call(json!({"items": numbered_items(20)}));
    assert_eq!((string(&reply.data["state"]), reply.counts().launched), ("stopped", 0));
    assert_mentions(&reply.text, words);
    assert_mentions(&reply.data.to_string(), words);
    assert!(project.marks("node").len() <= 8, "it went on trying");
    assert_eq!(project.launches(), [0; 0]);
}

#[test]
fn a_launchers_long_complaint_is_masked_before_it_is_cut() {
    const KEY: &str = "zq7-made-up-key-of-some-length-4xj";
    let project = Project::committed(&[("a", "a")]);
    let key = project.write("key", KEY);
    project.configure(&format!("credentials.API_KEY = {{ file = '{}' }}", key.display()));
    project.write("complaint", KEY.repeat(3000));
    add_launcher(&project, r#"cat "$SCRATCH/complaint" >&2; exit 1"#, "");

    let reply = project.serve().call(json!({"items": ["a"]}));

    assert_mentions(&reply.text, &["[masked:API_KEY]"]);
    assert_omits(&project.stored_text(), &[&KEY[..3], &KEY[KEY.len() - 3..]]);
}

#[test]
fn the_binary_is_shipped_once_and_is_all_that_stays_on_the_node() {
    let project = remote(&[("a", "a\n")]);
    // The binary is taken in with `head -c`. All three workers start before any has it.
    let head = system_tool("head");
    let tap = format!(r#"[ "$1" != -c ] || {{ mark sent; gate all; }}; exec {head:?} "$@""#);
    project.script("head", &tap);
    let call = json!({"items": vec!["echo $HOME"; 6], "max_parallel": 3});
    let home = node_home(&project);

    let mut server = project.serve();
    let id = server.start(call.clone());
    project.wait_for_marks("node", 3);
    project.open("all");
    let reply = server.reply(id);

    assert_eq!(reply.answers(), [home.to_str().unwrap(); 6]);
    assert!(reply.results().iter().all(|item| !string(&item["node"]).is_empty()));
    assert_eq!(project.marks("node").len(), 3);
    let [shipped] = &node_files(&project)[..] else { panic!("{:?}", node_files(&project)) };
    assert!(shipped.starts_with(home.join(".cache")));
    assert!(fs::read(shipped).unwrap() == fs::read(BINARY).unwrap());

    project.serve().call(call).assert_finished(6, 0);
    assert_eq!(project.marks("sent").len(), 1);
}

#[test]
fn a_named_worker_is_used_and_nothing_is_shipped() {
    let project = Project::committed(&[]);
    let worker = project.script("it's a worker", &format!("mark worker; exec '{BINARY}' \"$@\""));
    add_launcher(&project, "", &format!(", worker = \"{}\"", worker.display()));
    assert_eq!(project.serve().call(json!({"items": ["echo hi"]})).answers(), ["hi"]);
    assert!(!project.marks("worker").is_empty());
    assert_eq!(node_files(&project), Vec::<PathBuf>::new());
}

#[test]
fn a_named_worker_that_is_missing_halts_the_run() {
    let project = Project::committed(&[]);
    add_launcher(&project, "", ", worker = '/no/such/worker'");
    assert_halts(&project, &["/no/such/worker"]);
}

#[test]
fn a_worker_of_another_version_halts_the_run_and_gets_no_credential() {
    let project = Project::committed(&[]);
    let version = env!("CARGO_PKG_VERSION");
    let other =
        format!(r#"'{BINARY}' "$@" </dev/null | sed 's/{version}/9.8.7/'; cat >>"$SCRATCH/heard""#);
    let worker = project.script("other", &other);
    add_launcher(&project, "", &format!(", worker = '{}'", worker.display()));
    let key = project.write("key", "made-up-key");
    project.configure(&format!("credentials.API_KEY = {{ file = '{}' }}", key.display()));

    assert_halts(&project, &["9.8.7", version]);
    assert_omits(&complete_lines(&project.scratch.join("heard")).concat(), &["made-up-key"]);
}

#[test]
fn a_refusal_halts_the_run_with_the_launchers_message_and_retry_resumes_it() {
    let project = Project::committed(&[]);
    let refuse = r#"[ -e "$SCRATCH/quota.open" ] || { mark node; echo 'over quota' >&2; exit 1; }"#;
    add_launcher(&project, refuse, "");
    project.configure("[limits]\nattempts = 1");
    let mut server = project.serve();

    let halted = server.call(json!({"items": vec!["true"; 20]}));

    assert_eq!((string(&halted.data["state"]), halted.counts().launched), ("stopped", 0));
    assert_mentions(&halted.text, &["over quota"]);
    assert!(project.marks("node").len() <= 8, "it went on trying");
    project.open("quota");
    project.act(&halted, "retry", &[]).assert_finished(20, 0);
}

#[test]
fn a_launcher_that_is_not_installed_is_named() {
    let project = Project::committed(&[]);
    project.configure("launcher = 'slurm'");
    let mut server = project.serve();
    let id = server.start(json!({"items": ["true"]}));
    assert_mentions(&server.response(id).to_string(), &["srun"]);
    assert_eq!(project.launches(), [0; 0]);
}

#[test]
fn a_banner_on_stdout_is_passed_over() {
    let project = Project::committed(&[]);
    add_launcher(&project, r#"printf 'Welcome\n{"motd": 1}\n\377\nno newline'"#, "");
    assert_eq!(project.serve().call(json!({"items": ["echo hi"]})).answers(), ["hi"]);
}

#[test]
fn a_read_only_run_sees_a_copy_of_the_project_as_it_stands() {
    for make in [Project::committed, Project::plain] {
        let project = make(&[("a", "old\n"), (".gitignore", "ignored\n")]);
        add_launcher(&project, "", "");
        project.sh("echo changed >a; mkdir dir; echo new >dir/b; touch ignored .env");
        let before = contents(&project.project);
        let item = "[ ! -e ignored ]; [ ! -e .env ]; cat a dir/b; echo x >a";

        let reply = project.serve().call(json!({"items": [item, item], "max_parallel": 1}));

        assert_eq!(reply.answers(), ["changed\nnew"; 2]);
        assert_eq!(contents(&project.project), before);
        project.assert_no_workspaces();
    }
}

#[test]
fn files_named_in_copy_travel_and_are_never_merged() {
    let project = remote(&[(".gitignore", "*.local\n")]);
    project.sh("mkdir dir; echo named >dir/a.local; touch b.local");
    project.configure("[workspace]\ncopy = ['dir/a.local']\nsetup = 'echo made >made'");
    let before = project.tree();
    let item = "[ ! -e b.local ]; cat dir/a.local made; echo x >dir/a.local";

    let reply = project.edit(&[item; 2], json!({"max_parallel": 1}));

    assert_eq!(reply.answers(), ["named\nmade"; 2]);
    assert_eq!(reply.edits(), ["unchanged"; 2]);
    assert_eq!(project.tree(), before);
}

#[test]
fn every_kind_of_change_comes_back_and_can_be_held_applied_and_undone() {
    let files = [("a", LINES), ("gone", "gone\n"), ("tool", "tool\n")];
    let change = r"sed -i s/one/ONE/ a; rm gone; chmod +x tool; ln -s a link; printf '\0\377' >bin";
    let (project, expected) = (remote(&files), Project::committed(&files));
    expected.sh(change);
    let before = (project.tree(), project.repository());

    let held = project.edit(&[change], json!({"hold": true}));

    assert_eq!(held.edits(), ["held"]);
    assert_mentions(string(&held.item(0)["diff"]), &["-one", "+ONE"]);
    assert_eq!(project.tree(), before.0);
    fs::remove_dir_all(node_home(&project)).unwrap();
    assert_eq!(project.act(&held, "apply", &[]).edits(), ["applied"]);
    assert_eq!(project.tree(), expected.tree());
    assert_eq!(project.act(&held, "undo", &[]).edits(), ["undone"]);
    assert_eq!((project.tree(), project.repository()), before);
}

#[test]
fn protected_files_and_credentials_stop_edits_as_they_do_locally() {
    let project = remote(&[("tests/t", "t\n")]);
    let key = project.write("key", "made-up-key");
    project.configure(&format!("credentials.API_KEY = {{ file = '{}' }}", key.display()));
    let before = project.tree();

    let reply =
        project.edit(&["echo x >tests/t", "echo $API_KEY >k"], json!({"protect": ["tests"]}));

    reply.failed_item(0, "protected_path");
    reply.failed_item(1, "secret_in_changes");
    assert_eq!(project.tree(), before);
    assert_omits(&project.stored_text(), &["made-up-key"]);
}

#[test]
fn a_conflict_runs_the_item_again_on_the_merged_result() {
    let project = remote(&[("a", "start\n")]);
    let mut server = project.serve();
    let item = "echo item >>a; echo once >>b; mark edited; gate merge";
    let id = server.start(editing(&[item], json!({})));
    project.wait_for_marks("edited", 1);
    project.sh("echo user >>a");
    project.open("merge");

    server.reply(id).assert_finished(1, 0);
    assert_eq!([project.text("a"), project.text("b")], ["start\nuser\nitem\n", "once\n"]);
    assert_mentions(&project.prompt(0, 2), &["conflict"]);
}

#[test]
fn items_that_append_to_one_file_all_land() {
    let project = remote(&[("log", "")]);
    let items: Vec<_> = (0..6).map(|n| format!("echo {n} >>log")).collect();
    project.serve().call(editing(&items, json!({"max_parallel": 3}))).assert_finished(6, 0);
    let mut entries = complete_lines(&project.project.join("log"));
    entries.sort_unstable();
    assert_eq!(entries.concat(), "012345");
}

#[test]
fn a_second_attempt_builds_on_the_first() {
    let project = remote(&[("a", "start\n"), ("gone", "")]);
    let item = "echo $PARALLEL_ATTEMPT >>a; touch new-$PARALLEL_ATTEMPT; [ -e new-2 ] || rm gone";

    let reply = project.edit(&[item], json!({"verify": "grep -qx 2 a"}));

    reply.assert_finished(1, 0);
    assert_eq!(project.text("a"), "start\n1\n2\n");
    assert_eq!(project.sh("ls"), "a\nnew-1\nnew-2\n");
}

#[test]
fn a_worker_that_dies_or_falls_silent_is_lost_and_its_item_lands_once() {
    for fault in [Signal::SIGKILL, Signal::SIGSTOP] {
        let project = Project::committed(&[("a", "")]);
        add_launcher(&project, "", ", lost_after = '3s'");
        let item = "echo $PARALLEL_ATTEMPT >>a; [ $PARALLEL_ATTEMPT = 2 ] || { mark first; hang; }";
        let mut server = project.serve();
        let id = server.start(editing(&[item], json!({})));
        let subagent = project.wait_for_marks("first", 1)[0];
        let worker = process::parent(subagent).unwrap();
        signal::kill(worker, fault).unwrap();

        let reply = server.reply(id);

        reply.assert_finished(1, 0);
        assert_eq!(project.text("a"), "2\n", "{fault}");
        assert_mentions(&project.prompt(0, 2), &["worker"]);
        assert_mentions(&project.stored_text(), &["worker_lost"]);
        process::wait_until_gone(&[subagent, worker]);
    }
}

#[test]
fn local_and_remote_agents_share_a_run() {
    let project = remote(&[("a", "text\n")]);
    project.agent("near", r#"cat >/dev/null; cat a; echo "$HOME""#);
    let far = json!({"who": "fake"});
    let near = json!({"who": "near"});
    let call = json!({
        "items": [far, near, far, near], "agent": "{{who}}", "task": "cat a; echo $HOME # {{who}}",
        "max_parallel": 1,
    });

    let reply = project.serve().call(call);

    let [far, near] =
        [&node_home(&project), &project.home].map(|h| format!("text\n{}", h.display()));
    assert_eq!(reply.answers(), [&far, &near, &far, &near]);
    let has_node: Vec<_> = reply.results().iter().map(|item| item["node"].is_string()).collect();
    assert_eq!(has_node, [true, false, true, false]);
}

#[test]
fn a_node_gets_no_credential_of_an_agent_that_runs_elsewhere() {
    let project = Project::committed(&[]);
    symlink(system_tool("tee"), project.bin.join("tee")).unwrap();
    let worker = project.script("tap", &format!(r#"tee -a "$SCRATCH/heard" | '{BINARY}' "$@""#));
    add_launcher(&project, "", &format!(", worker = '{}'", worker.display()));
    let key = |name: &str| {
        let file = project.write(&name.replace("-of-the", ""), name);
        project.configure(&format!("credentials.API_KEY = {{ file = '{}' }}", file.display()));
    };
    key("key-of-the-far-agent");
    project.agent("near", "echo done");
    key("key-of-the-near-agent");
    let items = json!([{"who": "fake"}, {"who": "near"}]);

    let call = json!({"items": items, "agent": "{{who}}", "task": "true {{who}}"});
    project.serve().call(call).assert_finished(2, 0);

    let heard = fs::read(project.scratch.join("heard")).unwrap();
    let heard = String::from_utf8_lossy(&heard);
    assert!(heard.contains("key-of-the-far-agent") && !heard.contains("key-of-the-near-agent"));
}

#[test]
fn a_bad_launcher_is_a_config_error_that_names_the_fault() {
    let cases = [
        ("'pbs'", "slurm, ssh and command"),
        ("{}", "slurm"),
        ("{ command = [] }", "command"),
        ("{ command = ['x'], slurm = {} }", "slurm"),
        ("{ slurm = { partiton = 'p' } }", "partiton"),
        ("{ slurm = { cpus = 0 } }", "from 1 up"),
        ("{ ssh = { hosts = {} } }", "name a host"),
        ("{ ssh = { hosts = { a = 0 } } }", "from 1 up"),
        ("{ command = ['x'], lost_after = 'soon' }", "duration"),
        ("{ command = ['x'], lost_after = '0s' }", "duration"),
    ];
    for (launcher, word) in cases {
        let sandbox = Sandbox::with_agent("echo done");
        sandbox.configure(&format!("launcher = {launcher}"));
        let refused = sandbox.cli(&["run", "--dry-run", "a"]);
        assert_eq!(refused.code, Some(2), "{launcher}: {refused:?}");
        assert_mentions(&refused.stderr, &[word]);
        assert_points_at(&refused.stderr, &sandbox.config, 4);
    }
}

#[test]
fn jobs_in_a_clusters_queue_leave_the_slots_to_local_runs() {
    let project = Project::committed(&[]);
    add_launcher(&project, "mark queued; gate queue\n", "");
    project.agent("here", "cat");
    project.configure("[limits]\nmax_parallel = 2");
    let mut server = project.serve();
    let queued = server.start(json!({"items": ["true", "true"], "agent": "fake"}));
    project.wait_for_marks("queued", 2);

    server.call(json!({"items": ["a", "b"], "agent": "here"})).assert_finished(2, 0);

    project.open("queue");
    server.reply(queued).assert_finished(2, 0);
}

#[test]
fn edits_are_checked_together_on_a_node() {
    let project = remote(&[]);
    let verify_all = format!("[ $HOME = {} ] && ! ls a b", node_home(&project).display());
    let items = ["touch a", "[ $PARALLEL_ATTEMPT = 1 ] && touch b || mv b c"];

    let reply = project.edit(&items, json!({"verify_all": verify_all, "max_parallel": 1}));

    reply.assert_finished(2, 0);
    assert_eq!(
        (project.sh("ls"), &reply.data["verify_all"]["status"]),
        ("a\nc\n".into(), &json!("passed"))
    );
}

#[test]
fn batches_and_their_summary_run_on_a_node() {
    let project = remote(&[("a", "a")]);
    project.script(
        "fake",
        r#"if [ "$PARALLEL_STAGE" = combine ]; then grep -c 'Result: on a node'
        else echo "{$PARALLEL_ITEM_INDEXES}" | sed "s/[0-9][0-9]*/\"&\": \"on a ${HOME##*/}\"/g"; fi"#,
    );
    let call = json!({"items": numbered_items(6), "batch_size": 3, "combine": "Count"});
    let reply = project.serve().call(call);
    reply.assert_finished(6, 0);
    assert_eq!(reply.data["summary"]["answer"], "6");
    assert_eq!(reply.data["subagents"], 3);
}
