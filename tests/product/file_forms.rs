//! An edit changes only what was meant: encodings, line ends and git's conversions stay.

use std::fs;

use serde_json::json;

use crate::support::project::{Project, contents};
use crate::support::{Reply, assert_mentions, put, string};

/// A subagent replaces the file `a`, and `verify` passes only on the bytes that are expected.
fn rewrite(old: &[u8], new: &[u8], task: &str, expected: &[u8]) -> (Project, Reply) {
    let project = Project::committed(&[]);
    project.put("a", old);
    project.write("new", new);
    let expected = project.write("expected", expected);
    let verify = format!(r#"[ "$(base64 a)" = "$(base64 '{}')" ]"#, expected.display());
    let item = format!("cat \"$SCRATCH/new\" >a\n{task}");
    let reply = project.edit(&[&item], json!({"verify": verify}));
    (project, reply)
}

#[track_caller]
fn assert_lands(old: &[u8], new: &[u8], task: &str, expected: &[u8]) {
    let (project, reply) = rewrite(old, new, task, expected);
    let landed = fs::read(project.project.join("a")).unwrap();
    let shown = |bytes: &[u8]| bytes.escape_ascii().to_string();
    assert_eq!(shown(&landed), shown(expected), "{}", reply.text);
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn lines_that_a_tool_recoded_keep_their_bytes() {
    let latin = b"Caf\xe9 cr\xe8me\nold\n";
    for line in ["Caf\u{FFFD} cr\u{FFFD}me", "Caf? cr?me", "Caf crme", "Café crème"] {
        assert_lands(latin, format!("{line}\nnew\n").as_bytes(), "", b"Caf\xe9 cr\xe8me\nnew\n");
    }
    assert_lands(latin, "Café crème\nthé\n".as_bytes(), "", b"Caf\xe9 cr\xe8me\nth\xe9\n");
    let shift_jis = b"\x93\xfa\x96\x7b\x8c\xea\nold\n";
    let edited = b"\x93\xfa\x96\x7b\x8c\xea\nnew\n";
    assert_lands(shift_jis, String::from_utf8_lossy(edited).as_bytes(), "", edited);
    assert_lands(shift_jis, "日本語\nnew\n".as_bytes(), "", edited);
    assert_lands(&utf16("é\r\nold\r\n"), "é\nnew\n".as_bytes(), "", &utf16("é\r\nnew\r\n"));
    let edited = "Café\nnew\n".as_bytes();
    assert_lands("Café\nold\n".as_bytes(), "CafÃ©\nnew\n".as_bytes(), "", edited);
    assert_lands("Café\nold\n".as_bytes(), b"Caf\xe9\nnew\n", "", edited);
}

#[test]
fn a_byte_order_mark_and_line_ends_stay() {
    assert_lands(b"\xef\xbb\xbfa\nold\n", b"a\nnew\n", "Fix bom.txt", b"\xef\xbb\xbfa\nnew\n");
    assert_lands(b"a\nold\n", b"\xef\xbb\xbfa\r\nnew\r\n", "", b"a\nnew\n");
    assert_lands(b"a\r\nb\nold\n", b"a\nb\nnew\n", "", b"a\r\nb\nnew\n");
    for task in ["Fix it, and keep the line ends", "Fix the typo in a, which has CRLF line ends"] {
        assert_lands(b"a\r\nold\r\n", b"a\nnew\nmore\n", task, b"a\r\nnew\r\nmore\r\n");
    }
}

#[test]
fn a_conversion_lands_if_it_is_asked_for_or_is_the_whole_edit() {
    let cases: [(&[u8], &str, &str); 7] = [
        (b"Caf\xe9\n", "Café\n", ""),
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb\n", ""),
        (&utf16("é\n"), "é\n", ""),
        (b"# latin-1\nCaf\xe9\n", "# utf-8\nCafé\n", "Convert a to UTF-8, and update its header."),
        (b"a\r\nold\r\n", "a\nnew\n", "Mend the last word and fix the line endings."),
        (b"\xef\xbb\xbfa\nold\n", "a\nnew\n", "Remove the BOM, and mend the last word."),
        (b"Caf\xe9\nold\n", "Cafe\nold\n", ""),
    ];
    for (old, new, task) in cases {
        assert_lands(old, new.as_bytes(), task, new.as_bytes());
    }
}

#[test]
fn an_edit_whose_lost_characters_cannot_be_put_back_does_not_land() {
    let cases: [(&[u8], &str, &str); 4] = [
        (b"Caf\xe9 old\n", "Caf\u{FFFD} new\n", ""),
        (b"Caf\xe9\n", "Caf\u{FFFD}\n", "Convert a to UTF-8."),
        (b"\xe9\n\xe8\nend\n", "\u{FFFD}\nend\n", ""),
        (&utf16("a\n"), "\u{FFFD}\u{FFFD}b\0\n\0", ""),
    ];
    for (old, new, task) in cases {
        let (project, reply) = rewrite(old, new.as_bytes(), task, new.as_bytes());
        assert_mentions(string(&reply.failed_item(0, "agent_error")["detail"]), &["a lost"]);
        assert_mentions(&project.prompt(0, 2), &["own encoding"]);
        assert_eq!(fs::read(project.project.join("a")).unwrap(), old);
    }
}

#[test]
fn seeded_edits_by_a_careless_tool_land_as_a_careful_one_would_write_them() {
    let mut rng = fastrand::Rng::with_seed(22);
    let words: [&[u8]; 5] = [b"plain", b"Caf\xe9", b"\xe0 la", b"\x93\xfa\x96\x7b", b"\xa320"];
    let project = Project::plain(&[]);
    for name in 0..200 {
        let end = ["\n", "\r\n"][rng.usize(..2)].as_bytes();
        let mut lines: Vec<_> = (0..rng.usize(1..12))
            .map(|number| [format!("{number} ").as_bytes(), words[rng.usize(..5)], end].concat())
            .collect();
        lines.insert(0, [b"first", end].concat());
        project.put(&name.to_string(), lines.concat());
        let at = rng.usize(1..lines.len());
        lines.splice(at..at + rng.usize(..2), [[b"new", end].concat()]);
        put(&project.scratch.join(format!("meant/{name}")), lines.concat());
        let written = String::from_utf8_lossy(&lines.concat()).replace("\r\n", "\n");
        put(&project.scratch.join(format!("written/{name}")), written);
    }
    let item = r#"for file in "$SCRATCH"/written/*; do cat "$file" >"${file##*/}"; done"#;

    project.edit(&[item], json!({})).assert_finished(1, 0);

    assert_eq!(project.tree(), contents(&project.scratch.join("meant")));
}

#[test]
fn a_file_from_an_older_commit_lands_as_a_checkout_would_write_it() {
    let attributes = "*.enc filter=swap\n*.bat eol=crlf\n*.id ident\n";
    let project = Project::committed(&[(".gitattributes", attributes)]);
    project.sh(r#"git config filter.swap.clean 'sed s/plain/stored/'
        git config filter.swap.smudge 'sed s/stored/plain/'
        echo plain 1 >a.enc; printf '1\r\n' >b.bat; printf 'same\r\n' >same.bat; echo '$Id$' >gone.id
        echo stored note >note; git add -A; git commit -qm old
        echo plain 2 >a.enc; printf '2\r\n' >b.bat; rm gone.id; git commit -qam new"#);
    let item = "git checkout -q main~2 -- .; cat note >copy.enc";

    let reply = project.edit(&[item], json!({"verify": "grep 'plain 1' a.enc"}));

    assert_eq!(reply.item(0)["changed_files"], json!(["a.enc", "b.bat", "copy.enc", "gone.id"]));
    assert_eq!(
        project.sh("cat a.enc b.bat same.bat copy.enc"),
        "plain 1\n1\r\nsame\r\nstored note\n"
    );
    assert_mentions(&project.text("gone.id"), &["$Id: "]);
    assert_eq!(reply.warnings(), "");
}

#[test]
fn a_filtered_file_that_is_edited_in_its_stored_form_does_not_land() {
    let project = Project::committed(&[(".gitattributes", "*.enc filter=swap\n")]);
    project.sh("git config filter.swap.clean 'sed s/plain/stored/'
        git config filter.swap.smudge 'sed s/stored/plain/'
        echo plain >a.enc; echo plain >b.enc; git add -A; git commit -qm old");
    let items = ["git show main~1:a.enc >a.enc; echo more >>a.enc", "echo more >>b.enc"];

    let reply = project.edit(&items, json!({}));

    assert_mentions(string(&reply.failed_item(0, "agent_error")["detail"]), &["a.enc has lines"]);
    assert_eq!([project.text("a.enc"), project.text("b.enc")], ["plain\n", "plain\nmore\n"]);
}
