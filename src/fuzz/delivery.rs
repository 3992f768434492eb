//! A reviewer's answer, a CODEOWNERS file, and the branch names that items give.

use super::{Check, two_texts};
use crate::domain::code_owners::CodeOwners;
use crate::domain::item::Item;
use crate::domain::review_answer;
use crate::plan::branch_names::BranchNamer;

pub const CHECKS: &[Check] = &[
    Check {
        run: verdict,
        samples: &[
            r#"{"approve": true, "reason": "It does what was asked."}"#,
            "I read it.\n```json\n{\"reason\": \"a stub\", \"approve\": false}\n```",
        ],
    },
    Check {
        run: owners,
        samples: &[
            "docs/a b.md\n* @all\n# note\n/docs/ @org/docs @b\n*.md a@example.com\n**/x\\ y/*\n",
        ],
    },
    Check { run: branch_name, samples: &["src/a.rs", "../@{x}.lock/~^: é"] },
];

fn verdict(input: &[u8]) {
    let answer = String::from_utf8_lossy(input);
    let Ok(review) = review_answer::read(&answer, "") else { return };
    assert!(!review.approve || answer.to_lowercase().contains("true"), "approved unasked");
    let authored = serde_json::to_string(&review).unwrap();
    let echoed = review_answer::read(&authored, &authored);
    assert!(!echoed.is_ok_and(|it| it.approve), "the author approved its own work");
}

fn owners(input: &[u8]) {
    let (path, file) = two_texts(input);
    if let Some(owner) = CodeOwners::parse(&file).first_owner(&path) {
        assert!(owner.contains('@') && !owner.contains(char::is_whitespace));
    }
}

fn branch_name(input: &[u8]) {
    let namer = BranchNamer {
        template: "fix/{{item}}".into(),
        columns: Vec::new(),
        owners: CodeOwners::default(),
        project: "/".into(),
        prefix: "".into(),
    };
    let item = Item { text: Some(String::from_utf8_lossy(input).into_owned()), ..Item::default() };
    let names = namer.check([Ok(item)].into_iter()).expect("an item made the name invalid");
    assert_eq!(names[0].matches('/').count(), 1);
}
