//! A run's commits are those that the user's own `git commit` would make, less the hooks.

use serde_json::json;

use crate::support::project::Project;
use crate::support::*;

#[test]
fn the_tree_is_the_one_that_git_add_would_give() {
    let attributes = "*.txt text\n*.bat text eol=crlf\n*.up filter=upper\n*.bin binary\n";
    let files = [
        (".gitattributes", attributes),
        ("gone", "x"),
        ("dir/in", "x"),
        ("file", "x"),
        ("run.bat", "a\r\n"),
    ];
    let project = Project::with_identity(&files);
    project.sh("git config filter.upper.clean 'sed s/a/A/g'");
    let edits = [
        r"printf 'a\r\nb\r\n' >lines.txt; printf 'a\r\nb\r\n' >run.bat; printf 'a\r\n\0' >data.bin",
        "echo banana >shout.up",
        "rm gone; ln -s lines.txt link; echo : >tool; chmod +x tool",
        "rm -r dir file; echo now a file >dir; mkdir file; echo now a folder >file/in",
        r#"echo x >'a "quoted" é'; echo x >"$(printf 'two\nlines')""#,
    ];
    project.edit(&edits, json!({"branch": "fix"})).assert_finished(5, 0);

    project.sh(&format!("{}; git add -A; git commit -qm mine", edits.join("; ")));
    assert_eq!(project.sh("git ls-tree -r fix"), project.sh("git ls-tree -r main"));
    assert_eq!(project.sh("git show fix:shout.up fix:lines.txt"), "bAnAnA\na\nb\n");
}

#[test]
fn a_commit_has_the_users_identity_and_signature_and_no_hook_runs() {
    let project = Project::with_identity(&[]);
    let signer = project.script(
        "signer",
        r"cat >/dev/null; printf '\n[GNUPG:] SIG_CREATED \n' >&2
        printf -- '-----BEGIN PGP SIGNATURE-----\n\nmade-up\n-----END PGP SIGNATURE-----\n'",
    );
    project.sh(&format!(
        r#"git config commit.gpgSign true; git config gpg.program {}; mkdir -p .git/hooks
        for hook in pre-commit commit-msg post-commit reference-transaction post-index-change; do
            printf '#!/bin/sh\ntouch {}/hooked\n' >.git/hooks/$hook; chmod +x .git/hooks/$hook
        done"#,
        signer.display(),
        project.scratch.display()
    ));
    project.edit(&["touch a", "touch b"], json!({"branch": "fix"})).assert_finished(2, 0);

    assert!(!project.scratch.join("hooked").exists());
    for commit in ["fix", "fix~1"] {
        let text = project.sh(&format!("git cat-file commit {commit}"));
        assert_mentions(&text, &["author The User <user@", "committer The User <user@", "made-up"]);
    }

    project.script("signer", "exit 1");
    let reply = project.edit(&["touch c"], json!({"branch": "unsigned"}));
    assert_eq!(reply.edits(), ["held"]);
    assert_eq!(project.sh("git branch --list unsigned"), "");
}

#[test]
fn an_items_text_stays_text_in_the_name_and_the_message() {
    let project = Project::with_identity(&[]);
    project.script("fake", "cat >/dev/null; touch made; echo done");
    let item = "../$(touch run) x.lock\n\nSigned-off-by: nobody\nreset refs/heads/main";
    let call = json!({"task": "Tidy it. Be brief.", "items": [item], "edit": true, "branch": "fix/{{item}}"});
    let reply = project.serve().call(call);

    let name = string(&reply.data["branches"][0]["name"]);
    assert_eq!(name, "fix/touch-run-x-lock-Signed-off-by-nobody-reset-refs-heads-main");
    let trailers = project.sh(&format!("git log -1 --format='%(trailers:only)' {name}"));
    let keys: Vec<_> = trailers.lines().filter_map(|line| Some(line.split_once(':')?.0)).collect();
    assert_eq!(keys, ["Parallel-Run", "Parallel-Item", "Parallel-Model"]);
    assert_mentions(&trailers, &[reply.run_id()]);
    assert!(
        project.sh(&format!("git log -1 --format=%s {name}")).starts_with("Tidy it: ../$(touch")
    );
}
