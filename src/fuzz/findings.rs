//! What a checker prints, in each of its forms.

use super::Check;
use crate::domain::findings::report::{self, Printed};
use crate::domain::findings::{self, FindingIds};

pub const CHECKS: &[Check] = &[Check {
    run: output,
    samples: &[
        "a.py:2: error: text  [code]\na.py:2: note: more\nb.ts(1,5): error TS2322: text\n  indented\n",
        "error[E0308]: text\n --> a.rs:1:20\n  |\nnote: here\n --> b.rs:2:1\n\nF401 x\n --> a.py:1:8\n",
        "/p/a.js\n  1:9  error  text  rule\n  /p/a.py:3:12 - warning: text\n\x1b[96ma.c\x1b[0m:1:1: error: x",
        "=== FAILURES ===\n___ t[a - b] ___\na.py:1: x\n=== short test summary info ===\nFAILED a.py::t[a - b] - x\nSUBFAILED(i=1) a.py::t\nERROR b.py\n1 failed in 0.1s\n",
        r#"{"runs":[{"originalUriBaseIds":{"S":{"uri":"s/","uriBaseId":"S"}},"results":[{"message":{"text":"x"},"locations":[{"physicalLocation":{"artifactLocation":{"uri":"a%20b.c","uriBaseId":"S"},"region":{"startLine":1}}}]}]}]}"#,
        r#"{"reason":"compiler-message","message":{"level":"error","message":"x","spans":[{"is_primary":true,"file_name":"a.rs","line_start":1}]}}"#,
    ],
}];

fn output(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let mut locate = |path: &str| path.contains('.').then(|| path.to_owned());
    let printed = Printed { code: Some(2), stdout: &text, stderr: "" };
    let Ok(report) = report::read(&printed, true, &mut locate) else { return };
    assert!(!report.findings.is_empty(), "a failure was read as zero findings");
    let ids = FindingIds::of(&report.findings);
    assert!(!ids.has_any_gone(&ids));
    for (file, own) in &report.findings {
        assert!(file.contains('.') && ids.new_among(file, own).is_empty());
        assert!(findings::item(file, own).cell(1).len() < 20_000);
    }
}
