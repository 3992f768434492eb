//! The config file's JSON Schema, for editors. It is derived from the types that read the file.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{Schema, SchemaGenerator, json_schema};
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

pub(super) fn duration(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": ["string", "number"], "minimum": 0, "examples": ["90s", "20m", "30d"] })
}

pub(super) fn amount(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": ["string", "integer"], "minimum": 0 })
}

pub(super) fn confine(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "enum": [true, false, "required"] })
}

pub(super) fn launcher(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "anyOf": [{ "const": "slurm" }, generator.subschema_for::<super::launcher::Keys>()] })
}
