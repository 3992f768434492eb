//! Which folder is the project, and which calls are the same job in it.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

fn reporting_its_folder() -> Sandbox {
    let sandbox = Sandbox::with_agent("pwd");
    put(&sandbox.home.join("Documents/taxes.txt"), "private");
    put(&sandbox.scratch.join("my app/a.txt"), "a");
    sandbox
}

fn host_with_roots(sandbox: &Sandbox, cwd: &Path, arguments: &[&str]) -> Server {
    host_with(json!({"listChanged": true}), sandbox, cwd, arguments)
}

fn host_with(capability: Value, sandbox: &Sandbox, cwd: &Path, arguments: &[&str]) -> Server {
    let mut server = Server::spawn(sandbox.command().current_dir(cwd).args(arguments), Era::Legacy);
    let (capabilities, client) =
        (json!({"roots": capability}), json!({"name": "host", "version": "1"}));
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": client});
    server.request("initialize", hello);
    server.notify("notifications/initialized", json!({}));
    server
}

fn roots(folders: &[&Path]) -> Value {
    let root =
        |folder: &&Path| json!({"uri": format!("file://{}", folder.display()).replace(' ', "%20")});
    json!({"roots": folders.iter().map(root).collect::<Vec<_>>()})
}

/// Answers the server's question with this `result` or `error`, and says where an item then ran.
fn folder_after(server: &mut Server, kind: &str, answer: Value) -> String {
    let call = server.start(json!({"items": ["a"]}));
    let question = server.wait_for_message("roots/list", |it| it["method"] == "roots/list");
    server.messages.retain(|it| it["method"] != "roots/list");
    server.send_line(json!({"jsonrpc": "2.0", "id": question["id"], kind: answer}).to_string());
    server.reply(call).answers()[0].to_owned()
}

#[test]
fn a_call_that_would_copy_or_walk_the_home_folder_or_the_top_is_refused() {
    let sandbox = reporting_its_folder();
    let from_top = format!("{}/**/*.txt", sandbox.home.display());
    for cwd in [&sandbox.home, sandbox.home.parent().unwrap(), Path::new("/")] {
        let mut server = Server::connect(sandbox.command().current_dir(cwd), Era::Legacy);
        for call in [
            json!({"items": ["a"], "edit": true}),
            json!({"task": "Read {{item}}", "items_glob": "**/*.txt"}),
            json!({"task": "Read {{item}}", "items_glob": from_top}),
        ] {
            assert_mentions(&server.refusal(call), &["--project"]);
        }
    }
    assert!(sandbox.launches().is_empty());

    let mut server = Server::connect(sandbox.command().current_dir(&sandbox.home), Era::Legacy);
    server.call(json!({"items": ["a"]})).assert_finished(1, 0);
    server
        .call(json!({"task": "Read {{item}}", "items_glob": "Documents/*"}))
        .assert_finished(1, 0);
}

#[test]
fn the_first_root_stands_in_for_a_folder_that_is_no_project() {
    let sandbox = reporting_its_folder();
    let app = sandbox.scratch.join("my app");
    let (home, project, missing) = (&*sandbox.home, &*sandbox.project, Path::new("/no/such"));
    for (cwd, listed, expected) in [
        (home, vec![missing, home, &app], &*app),
        (Path::new("/"), vec![&app], &app),
        (project, vec![&app], &app),
        (project, vec![&app, project], project),
        (project, vec![], project),
    ] {
        let mut server = host_with_roots(&sandbox, cwd, &[]);
        assert_eq!(Path::new(&folder_after(&mut server, "result", roots(&listed))), expected);
    }
    let mut named = host_with_roots(&sandbox, home, &["--project", project.to_str().unwrap()]);
    assert_eq!(Path::new(named.call(json!({"items": ["a"]})).answers()[0]), project);
}

#[test]
fn roots_are_asked_for_once_and_again_when_they_change() {
    let sandbox = reporting_its_folder();
    let app = sandbox.scratch.join("my app");
    let mut server = host_with_roots(&sandbox, &sandbox.home, &[]);
    folder_after(&mut server, "result", roots(&[&app]));
    let reply = server.call(json!({"task": "Read {{item}}", "items_glob": "**/*.txt"}));
    assert_eq!(reply.item(0)["item"], "a.txt");
    server.notify("notifications/roots/list_changed", json!({}));
    server.round_trip();
    let moved = folder_after(&mut server, "result", roots(&[&sandbox.project]));
    assert_eq!(Path::new(&moved), sandbox.project);
}

#[test]
fn a_host_that_fails_or_never_answers_holds_no_call_up() {
    let sandbox = reporting_its_folder();
    let failure = json!({"code": -32601, "message": "no such method"});
    for (kind, answer) in [("error", failure), ("result", json!({"roots": "none"}))] {
        let mut server = host_with_roots(&sandbox, &sandbox.project, &[]);
        assert_eq!(Path::new(&folder_after(&mut server, kind, answer)), sandbox.project);
    }
    let mut silent = host_with_roots(&sandbox, &sandbox.home, &[]);
    assert_mentions(&silent.refusal(json!({"items": ["a"], "edit": true})), &["--project"]);
}

#[test]
fn a_host_that_was_slow_once_is_asked_again() {
    let sandbox = reporting_its_folder();
    let app = sandbox.scratch.join("my app");
    let mut server = host_with_roots(&sandbox, &sandbox.project, &[]);
    server.call(json!({"items": ["unanswered"]}));
    server.messages.clear();
    assert_eq!(Path::new(&folder_after(&mut server, "result", roots(&[&app]))), app);
}

#[test]
fn a_host_with_no_handshake_is_asked_in_a_reply() {
    let sandbox = reporting_its_folder();
    let app = sandbox.scratch.join("my app");
    let mut server = Server::spawn(sandbox.command().current_dir(&sandbox.home), Era::Modern);
    let mut params = json!({"name": TOOL, "arguments": {"items": ["a"]}, "_meta": {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"roots": {}},
        "io.modelcontextprotocol/clientInfo": {"name": "host", "version": "1"},
    }});
    let mut call = |id: u64, params: &Value| {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params});
        server.send_line(request.to_string());
        server.response(id)["result"].take()
    };
    let question = call(1, &params);
    assert_eq!(question["inputRequests"]["roots"]["method"], "roots/list", "{question}");
    // A host that does not answer loses only that call.
    assert_eq!(Path::new(Reply::from_result(&call(2, &params)).answers()[0]), sandbox.home);
    params["inputResponses"] = json!({"roots": roots(&[&app])});
    assert_eq!(Path::new(Reply::from_result(&call(3, &params)).answers()[0]), app);

    // Such a host cannot tell of a change, so each call asks.
    params.as_object_mut().unwrap().remove("inputResponses");
    assert_eq!(call(4, &params)["inputRequests"]["roots"]["method"], "roots/list");
    params["inputResponses"] = json!({"roots": roots(&[&sandbox.project])});
    assert_eq!(Path::new(Reply::from_result(&call(5, &params)).answers()[0]), sandbox.project);
}

#[test]
fn a_host_that_does_not_tell_of_changes_is_asked_at_each_call() {
    let sandbox = reporting_its_folder();
    let app = sandbox.scratch.join("my app");
    let mut server = host_with(json!({}), &sandbox, &sandbox.home, &[]);
    for root in [&app, &sandbox.project] {
        assert_eq!(Path::new(&folder_after(&mut server, "result", roots(&[root]))), root);
    }
}

#[test]
fn an_identical_call_joins_its_run_although_the_glob_now_matches_more() {
    let sandbox = Sandbox::with_agent(
        r#"case $PARALLEL_ITEM_INDEX in 0) echo new >a_test.py ;; *) gate slow ;; esac; echo done"#,
    );
    std::os::unix::fs::symlink(system_tool("git"), sandbox.bin.join("git")).unwrap();
    ["a.py", "b.py"].iter().for_each(|name| put(&sandbox.project.join(name), "pass"));
    let call = json!({"task": "Test {{item}}", "items_glob": "*.py", "edit": true});
    let mut first = sandbox.serve();
    let started = first.start(call.clone());
    wait_until("the first merge", || sandbox.project.join("a_test.py").exists());

    let joined = sandbox.serve_with(&[("PARALLEL_WAIT", "0")]).call(call);
    assert_mentions(&joined.warnings(), &["joined", "a_test.py"]);
    sandbox.open("slow");
    assert_eq!(first.reply(started).run_id(), joined.run_id());
    assert_eq!(sandbox.launches(), [0, 1]);
}
