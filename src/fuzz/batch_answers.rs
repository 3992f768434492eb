//! A batch's answer, taken apart.

use serde_json::json;

use super::{Check, choices};
use crate::domain::batch_answer::split;

pub const CHECKS: &[Check] = &[
    Check { run: no_item_gets_the_answer_of_another, samples: &["plain", r#""}, "1": {"2": "x"#] },
    Check {
        run: any_text,
        samples: &[r#"{"0": "a", "1": {"n": 1}, "1": null}"#, "So:\n```json\n{\"2\": [3]}\n```"],
    },
];

/// This holds whatever the answers say, and wherever the whole is cut.
fn no_item_gets_the_answer_of_another(input: &[u8]) {
    let mut rng = choices(input);
    let text = String::from_utf8_lossy(input);
    let value = |index: usize| json!({ "for": index, "0": text });
    let keys: Vec<_> = (0..rng.usize(..8)).map(|_| rng.usize(..8)).collect();
    let members: Vec<_> = keys.iter().map(|key| format!(r#""{key}": {}"#, value(*key))).collect();
    let whole = format!("{{{}}}", members.join(","));
    let indexes = [2, 3, 5, 6];
    for (index, found) in indexes.into_iter().zip(split(&whole, &indexes).unwrap().each) {
        let is_once = keys.iter().filter(|key| **key == index).count() == 1;
        assert!(found.is_err() || (is_once && found == Ok(value(index))));
    }
    let cut = crate::domain::text::head(&whole, rng.usize(1..whole.len()));
    assert!(split(cut, &indexes).is_err());
}

fn any_text(input: &[u8]) {
    if let Ok(answers) = split(&String::from_utf8_lossy(input), &[0, 1, 2]) {
        assert_eq!(answers.each.len(), 3);
        assert!(answers.invented.iter().all(|index| *index > 2));
    }
}
