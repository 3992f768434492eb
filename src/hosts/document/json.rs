//! JSON with comments.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

/// The parser's other liberties would accept a file that no host does.
fn parse(text: &str) -> Result<CstRootNode, jsonc_parser::errors::ParseError> {
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    CstRootNode::parse(text, &options)
}

/// The error is a line number and a cause.
pub fn read(text: &str) -> Result<Value, (usize, String)> {
    let root = parse(text).map_err(|error| (error.line_display(), error.kind().to_string()))?;
    Ok(root.to_serde_value().unwrap_or_default())
}

pub fn set(text: &str, keys: &[&str], value: &Value) -> Option<String> {
    let root = parse(text).ok()?;
    let member = member_at(&root, keys)?;
    if value.is_null() {
        member.remove();
    } else {
        member.set_value(input(value));
    }
    Some(root.to_string())
}

pub fn set_listed(text: &str, keys: &[&str], name: &str, on: bool) -> Option<String> {
    let root = parse(text).ok()?;
    let list = member_at(&root, keys)?.array_value()?;
    for element in list.elements() {
        if element.to_serde_value().is_some_and(|value| value == name) {
            element.remove();
        }
    }
    if on {
        list.append(name.into());
    }
    Some(root.to_string())
}

/// Missing members are created on the way.
fn member_at(root: &CstRootNode, keys: &[&str]) -> Option<CstObjectProp> {
    let (last, parents) = keys.split_last()?;
    let mut object = root.object_value_or_create()?;
    for key in parents {
        object = member(&object, key).object_value()?;
    }
    Some(member(&object, last))
}

/// Of two members with one key, hosts read the last.
fn member(object: &CstObject, key: &str) -> CstObjectProp {
    let mut members = object.properties().into_iter();
    let found = members.rfind(|member| member.decoded_name().as_deref() == Some(key));
    found.unwrap_or_else(|| object.append(key, CstInputValue::Object(Vec::new())))
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(values) => CstInputValue::Array(values.iter().map(input).collect()),
        Value::Object(members) => CstInputValue::Object(
            members.iter().map(|(key, member)| (key.clone(), input(member))).collect(),
        ),
    }
}
