//! A credential that a subagent prints is in no reply, log, state file or argv.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::support::process::Finished;
use crate::support::project::Project;
use crate::support::{
    Reply, Sandbox, Server, assert_mentions, assert_omits, process, put, string, transcripts,
};

/// Made up, with characters that JSON and URLs must escape.
const SECRET: &str = r#"Zq7madeup"/+ &\Xk9notreal"#;
/// Every spelling of the secret but base64 holds both of these.
const FRAGMENTS: [&str; 2] = ["Zq7madeup", "Xk9notreal"];
const MASK: &str = "[masked:API_KEY]";

fn sandbox(body: &str) -> Sandbox {
    let sandbox = Sandbox::with_agent(body);
    sandbox.configure("credentials.API_KEY = { env = 'MY_KEY' }");
    sandbox
}

fn serve(sandbox: &Sandbox) -> Server {
    sandbox.serve_with(&[("MY_KEY", SECRET), ("PARALLEL_LOG", "trace")])
}

/// Ends the server, and returns all that it sent, logged and stored.
fn everything_written(sandbox: &Sandbox, mut server: Server) -> String {
    server.shut_down();
    [json!(server.messages).to_string(), server.stderr(), sandbox.stored_text()].concat()
}

/// Runs one item and asserts that the secret was written nowhere.
#[track_caller]
fn run_without_leak(sandbox: &Sandbox) -> Reply {
    let mut server = serve(sandbox);
    let reply = server.call(json!({"items": ["a"]}));
    assert_omits(&everything_written(sandbox, server), &FRAGMENTS);
    reply
}

#[test]
fn a_secret_printed_on_either_stream_is_masked() {
    let sandbox = sandbox(r#"printf 'key %s end' "$API_KEY"; printf '%s\n' "$API_KEY" >&2"#);
    let reply = run_without_leak(&sandbox);
    assert_eq!(reply.answers(), [format!("key {MASK} end")]);
}

#[test]
fn a_secret_in_a_failures_detail_is_masked() {
    let reply = run_without_leak(&sandbox(r#"printf 'bad key %s\n' "$API_KEY" >&2; exit 1"#));
    assert_mentions(string(&reply.failed_item(0, "exit_code")["detail"]), &[MASK]);
}

#[test]
fn a_secret_split_over_two_writes_is_masked() {
    let sandbox = sandbox(
        r#"printf %s "${API_KEY%%+*}"; mark halfway; gate rest; printf %s "+${API_KEY#*+}""#,
    );
    let mut server = serve(&sandbox);
    let id = server.start(json!({"items": ["a"]}));
    sandbox.wait_for_marks("halfway", 1);
    sandbox.open("rest");
    assert_eq!(server.reply(id).answers(), [MASK]);
    assert_omits(&everything_written(&sandbox, server), &FRAGMENTS);
}

#[test]
fn json_escaped_and_url_encoded_secrets_are_masked() {
    for spelling in [
        r#"Zq7madeup\"/+ &\\Xk9notreal"#,
        r#"Zq7madeup\"\/+ &\\Xk9notreal"#,
        "Zq7madeup%22%2F%2B%20%26%5CXk9notreal",
        "Zq7madeup%22%2F%2B+%26%5CXk9notreal",
    ] {
        let sandbox = sandbox(r#"cat "$SCRATCH/output""#);
        sandbox.write("output", format!("<{spelling}>"));
        assert_eq!(run_without_leak(&sandbox).answers(), [format!("<{MASK}>")]);
    }
}

#[test]
fn a_base64_secret_is_masked_at_every_alignment() {
    for prefix in ["", "u:", "bot:"] {
        let sandbox = sandbox(&format!(r#"printf %s "{prefix}$API_KEY" | base64"#));
        let mut server = serve(&sandbox);
        let reply = server.call(json!({"items": ["a"]}));
        assert_mentions(reply.answers()[0], &[MASK]);

        // The characters at each end also depend on the secret's neighbours.
        let encoded = STANDARD.encode(format!("{prefix}{SECRET}"));
        let middle = &encoded[12..encoded.len() - 4];
        assert_omits(&everything_written(&sandbox, server), &[middle]);
    }
}

#[test]
fn a_secret_inside_structured_output_is_masked_and_the_output_still_parses() {
    let sandbox = sandbox(r#"cat "$SCRATCH/output""#);
    sandbox.configure("format = 'claude'");
    sandbox.write("output", transcripts::success("claude", &format!("found {SECRET}")));
    assert_eq!(run_without_leak(&sandbox).answers(), [format!("found {MASK}")]);
}

#[test]
fn cutting_long_output_never_exposes_part_of_a_secret() {
    let reply = run_without_leak(&sandbox(r#"yes "$API_KEY" | head -n 200000"#));
    assert_eq!(reply.item(0)["truncated"], true);
    assert!(string(&reply.failed_item(0, "agent_error")["answer"]).starts_with(MASK));
}

#[test]
fn a_secret_is_in_no_argv() {
    let sandbox = sandbox("mark started; gate finish; echo ok");
    let mut server = serve(&sandbox);
    let id = server.start(json!({"items": ["a"]}));
    let agent = sandbox.wait_for_marks("started", 1)[0];

    let tree = process::descendants(server.pid());
    assert!(tree.contains(&agent));
    for pid in tree {
        assert_omits(&process::argv(pid).join(" "), &FRAGMENTS);
    }
    sandbox.open("finish");
    server.reply(id).assert_finished(1, 0);
}

#[test]
fn a_value_too_short_to_mask_is_left_alone_with_a_warning() {
    let sandbox = sandbox(r#"echo "$API_KEY of these""#);
    let reply = sandbox.serve_with(&[("MY_KEY", "none")]).call(json!({"items": ["a"]}));
    assert_eq!(reply.answers(), ["none of these"]);
    assert_mentions(&reply.data["warnings"].to_string(), &["API_KEY"]);
    assert_mentions(&reply.text, &["API_KEY"]);
}

const PEM_LINES: [&str; 3] = [
    "Zq7madeupAAAA/BBBB+CCCCddddEEEEffff",
    "Xk9notreal0000111122223333444455556",
    "Zq7madeupTail0AA==",
];

fn project_with_key(value: &str, files: &[(&str, &str)]) -> Project {
    let project = Project::committed(files);
    let file = project.write("key", value);
    project.configure(&format!("credentials.API_KEY = {{ file = '{}' }}", file.display()));
    project.configure("[limits]\nattempts = 1");
    project
}

#[test]
fn a_key_of_several_lines_is_found_when_its_lines_are_parted() {
    let pem = format!("-----BEGIN KEY-----\n{}\n-----END KEY-----\n", PEM_LINES.join("\n"));
    let project = project_with_key(&pem, &[("conf.txt", &pem), ("lines.txt", &pem)]);
    project.put("conf.txt", "from the environment\n");
    let mut server = project.serve();
    server.call(json!({"task": ":\n{{diff}}", "items_glob": "changed:HEAD"})).assert_finished(1, 0);
    assert_mentions(&project.prompt(0, 1), &["-----BEGIN KEY", &format!("\n-{MASK}\n")]);
    server.call(json!({"task": ":\n{{item}}", "items_file": "lines.txt"})).assert_finished(5, 0);

    let indents = r#"echo "$API_KEY" | sed 's/^/  /' >values.yaml"#;
    server.call(json!({"items": [indents], "edit": true})).failed_item(0, "secret_in_changes");
    assert!(!project.has("values.yaml"));
    assert_omits(&everything_written(&project, server), &FRAGMENTS);
}

#[test]
fn the_ordinary_lines_of_a_service_account_are_no_secret() {
    let account = json!({
        "type": "service_account",
        "project_id": "made-up-project-production-123456",
        "private_key": format!("-----BEGIN KEY-----\n{}\n-----END KEY-----\n", PEM_LINES.join("\n")),
        "client_email": "deployer@made-up-project-production-123456.iam.gserviceaccount.com",
        "auth_provider_x509_cert_url": "https://www.googleapis.com/oauth2/v1/certs",
        "client_x509_cert_url": "https://www.googleapis.com/robot/v1/metadata/x509/deployer",
    });
    let project = project_with_key(&format!("{account:#}"), &[]);
    let items = [
        r#"printf '%s' "$API_KEY" | grep -v private_key >sample"#,
        r#"printf '%s' "$API_KEY" | grep private_key"#,
    ];
    let mut server = project.serve();
    let reply = server.call(json!({"items": items, "edit": true}));
    assert_mentions(reply.answers()[1], &[MASK]);
    assert_mentions(&project.text("sample"), &["service_account", "oauth2/v1/certs"]);
    assert_omits(&everything_written(&project, server), &FRAGMENTS);
}

#[test]
fn an_early_refusal_quotes_no_part_of_a_key() {
    // Longer than any quotation, which would cut it.
    let key = format!("Zq7madeup{}", "k".repeat(400));
    let sandbox = sandbox("cat");
    put(&sandbox.project.join("t.csv"), format!("id,who\n1,{key}\n"));
    let mut server = sandbox.serve_with(&[("MY_KEY", &key)]);
    for call in [
        json!({"items_file": "t.csv", "agent": "{{who}}"}),
        json!({"items": ["a"], "agent": key}),
        json!({"items": ["a"], "result_schema": {"type": key}}),
        json!({"items": ["a"], "edit": true, "protect": [format!("../{key}")]}),
        json!({"items": ["a"], "output_file": key}),
        json!({"items_glob": key}),
        json!({"items_file": key}),
        json!({"run_id": key}),
        json!({"run_id": "last", "action": key}),
        json!({&key: 1}),
    ] {
        assert_mentions(&server.refusal(call), &["API_KEY"]);
    }
    let refusal = server.refusal(json!({"items": [key], "hold": true}));
    assert_mentions(&refusal, &["no edits to hold"]);
    assert_omits(&everything_written(&sandbox, server).to_lowercase(), &["zq7madeup"]);

    for (arguments, cause) in [(["--items-glob", &key], "API_KEY"), (["--hold", &key], "to hold")] {
        let said = Finished::run(sandbox.command().env("MY_KEY", &key).arg("run").args(arguments));
        assert_mentions(&said.stderr, &[cause]);
        assert_omits(&said.stderr, &FRAGMENTS);
    }
}

#[test]
fn a_certificate_beside_a_key_and_an_unused_placeholder_are_no_secret() {
    let certificate =
        "-----BEGIN CERTIFICATE-----\nPublic0000AAAAbbbbCCCCdddd\n-----END CERTIFICATE-----\n";
    let pem = format!("{certificate}-----BEGIN KEY-----\n{}\n-----END KEY-----\n", PEM_LINES[0]);
    let project = project_with_key(&pem, &[("conf.yml", certificate)]);
    project.configure("[agents.local]\ncommand = ['cat']\ncredentials.LOCAL_KEY.env = 'WORD'");
    let mut server = project.serve_with(&[("WORD", "ollama")]);

    let edit = json!({"agent": "fake", "items": ["echo note >>conf.yml"], "edit": true});
    assert_eq!(server.call(edit).edits(), ["applied"]);
    let slip = json!({"agent": "fake", "task": "Review ollama", "items_file": "nope.csv"});
    assert_mentions(&server.refusal(slip), &["nope.csv"]);
}
