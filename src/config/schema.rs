//! The config file's JSON Schema, for editors. It is derived from the types that read the file.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

use super::file::ConfigFile;

pub fn schema() -> Value {
    let mut schema = SchemaSettings::draft07()
        .with_transform(RecursiveTransform(drop_foreign_default))
        .into_generator()
        .into_root_schema_for::<ConfigFile>();
    schema.insert("title".into(), "The config file of parallel-subagents".into());
    schema.to_value()
}

/// TOML has no null, and a duration is not written as Rust would serialise it.
fn drop_foreign_default(schema: &mut Schema) {
    if schema.get("default").is_some_and(|default| default.is_null() || default.is_object()) {
        schema.remove("default");
    }
}
