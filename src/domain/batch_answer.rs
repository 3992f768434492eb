//! Taking a batch's answer apart. An item gets what stands under its own index, or nothing.

use std::collections::{BTreeMap, HashSet};

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("the batch's answer was cut off")]
    CutOff,
    #[error("the batch's answer is not valid JSON")]
    Broken,
}

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Gap {
    #[error("the batch's answer has nothing for this index")]
    Skipped,
    #[error("the batch's answer has this index more than once")]
    Repeated,
    #[error("the batch's answer counts its items off, in place of using their indexes")]
    Renumbered,
}

#[derive(Debug, PartialEq)]
pub struct Answers {
    /// In the order of the indexes that were asked for.
    pub each: Vec<Result<Value, Gap>>,
    /// Indexes that were not in the batch.
    pub invented: Vec<usize>,
}

pub fn split(answer: &str, indexes: &[usize]) -> Result<Answers, Unreadable> {
    let mut found: BTreeMap<usize, Result<Value, Gap>> = BTreeMap::new();
    for (index, value) in members(answer)? {
        found.entry(index).and_modify(|first| *first = Err(Gap::Repeated)).or_insert(Ok(value));
    }
    let asked: HashSet<_> = indexes.iter().collect();
    let (known, invented): (Vec<usize>, Vec<usize>) =
        found.keys().partition(|key| asked.contains(key));
    let is_renumbered =
        [0, 1].into_iter().any(|first| may_count_from(first, &known, &invented, indexes));
    let own = |index| match found.remove(index) {
        _ if is_renumbered => Err(Gap::Renumbered),
        None => Err(Gap::Skipped),
        Some(value) => value,
    };
    Ok(Answers { each: indexes.iter().map(own).collect(), invented })
}

/// Answers 1 to 20 for items 0 to 19 would give each item its neighbour's, even with some left out
/// or repeated. An index that such a count never reaches shows that the real ones were used.
fn may_count_from(first: usize, known: &[usize], invented: &[usize], indexes: &[usize]) -> bool {
    let count = first..first + indexes.len();
    let is_counted = |key: &usize| count.contains(key);
    if indexes.iter().all(is_counted) || !known.iter().all(is_counted) {
        return false;
    }
    let lacks_start =
        !known.is_empty() && indexes.first().is_some_and(|index| !known.contains(index));
    invented.iter().any(is_counted) || (invented.is_empty() && lacks_start)
}

/// What the outermost objects in the text hold under whole numbers.
fn members(mut text: &str) -> Result<Vec<(usize, Value)>, Unreadable> {
    let mut found = Vec::new();
    while let Some(start) = text.find('{') {
        text = &text[start..];
        let mut objects = serde_json::Deserializer::from_str(text).into_iter();
        let used = match objects.next() {
            Some(Ok(Members(members))) => {
                found.extend(members);
                objects.byte_offset()
            }
            Some(Err(error)) if error.is_eof() => return Err(Unreadable::CutOff),
            // What lies inside a broken object could pass for an answer of its own.
            _ if text[1..]
                .trim_start()
                .starts_with(|c: char| matches!(c, '"' | '\'' | '/' | '0'..='9')) =>
            {
                let (object, length) = with_controls_escaped(text);
                let Members(members) = serde_json::from_str(&object).map_err(|error| {
                    if error.is_eof() { Unreadable::CutOff } else { Unreadable::Broken }
                })?;
                found.extend(members);
                length
            }
            _ => {
                text = &text[1..];
                continue;
            }
        };
        text = &text[used..];
        // A stray quote or brace has ended the object early, and its last value may be only a part.
        let next = text.trim_start();
        let has_more =
            next.strip_prefix(',').is_some_and(|rest| rest.trim_start().starts_with('"'));
        if has_more || text.starts_with('"') || closes_unopened(text) {
            return Err(Unreadable::Broken);
        }
    }
    Ok(found)
}

fn closes_unopened(text: &str) -> bool {
    text.find(['{', '}']).is_some_and(|at| text[at..].starts_with('}'))
}

/// The object that `text` starts with, and its length there. Models put raw line breaks and tabs in
/// strings, which JSON forbids.
fn with_controls_escaped(text: &str) -> (String, usize) {
    let mut object = String::new();
    let mut depth = 0;
    let mut is_quoted = false;
    let mut is_escaped = false;
    for (at, c) in text.char_indices() {
        match c {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => is_quoted = !is_quoted,
            '\0'..='\x1f' if is_quoted => {
                object.push_str(&format!("\\u{:04x}", u32::from(c)));
                continue;
            }
            '{' if !is_quoted => depth += 1,
            '}' if !is_quoted => depth -= 1,
            _ => {}
        }
        object.push(c);
        if depth == 0 {
            return (object, at + 1);
        }
    }
    (object, text.len())
}

/// An object's members. Unlike a map, this keeps a key that comes twice.
#[derive(Default)]
struct Members(Vec<(usize, Value)>);

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = object.next_entry::<String, Value>()? {
            if let Ok(index) = key.trim().parse() {
                self.0.push((index, value));
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn answers_are_found_by_index_in_prose_and_in_any_order() {
        let answers =
            split("For {each}:\n```json\n{\"7\": [1], \"4\": \"}\"}\n```", &[4, 7]).unwrap();
        assert_eq!(answers.each, [Ok(json!("}")), Ok(json!([1]))]);
    }

    #[test]
    fn answers_that_are_counted_off_go_to_nobody() {
        let answers = split(r#"{"1": "a", "2": "b", "3": "c"}"#, &[0, 1, 2]).unwrap();
        assert_eq!(answers.each, vec![Err(Gap::Renumbered); 3]);
    }

    #[test]
    fn a_fragment_is_no_answer() {
        assert_eq!(split(r#"{"0": {"1": "x"}, "1": "#, &[0, 1]), Err(Unreadable::CutOff));
        assert_eq!(split(r#"{"0": oops, "2": {"1": "x"}}"#, &[0, 1]), Err(Unreadable::Broken));
    }
}
