//! `tally` and `agreement`: counts of the results' values, and a score against known labels.

use serde_json::{Value, json};

use crate::support::project::Project;

const TICKETS: &str =
    "answer,Team,urgent\nbilling,Billing,yes\nbilling,sales,no\nsales,,TRUE\nsales,sales,\n";

fn label(task: &str, schema: Value, only: &[usize]) -> crate::support::Reply {
    let project = Project::plain(&[("tickets.csv", TICKETS)]);
    let call =
        json!({"task": task, "items_file": "tickets.csv", "result_schema": schema, "only": only});
    project.serve().call(call)
}

fn schema() -> Value {
    json!({
        "type": "object",
        "properties": {"team": {"$ref": "#/$defs/team"}, "urgent": {"type": "boolean"}, "why": {"type": "string"}},
        "$defs": {"team": {"enum": ["billing", "sales"]}},
    })
}

const TASK: &str = r#"echo '{"team": "{{answer}}", "urgent": true, "why": "so"}'"#;

#[test]
fn each_enum_and_boolean_is_counted_and_compared_with_a_column_that_no_prompt_showed() {
    let reply = label(TASK, schema(), &[]);

    assert_eq!(
        reply.data["tally"],
        json!({"team": {"billing": 2, "sales": 2}, "urgent": {"true": 4}})
    );
    let scores = json!({"compared": 3, "same": 2});
    assert_eq!(reply.data["agreement"], json!({"team": scores, "urgent": scores}));
    let first = json!({"index": 1, "field": "team", "expected": "sales", "got": "billing"});
    assert_eq!(reply.data["disagreements"][0], first);
    assert!(reply.text.contains("Agreement with the column team: 2 of 3."), "{}", reply.text);
}

#[test]
fn a_pilot_is_scored_on_its_own_rows_and_a_label_that_was_shown_is_not_scored() {
    let reply = label(&format!("{TASK} # {{{{urgent}}}}"), schema(), &[0]);
    assert_eq!(reply.data["agreement"], json!({"team": {"compared": 1, "same": 1}}));

    let whole_row = label(&format!("{TASK}\n{{{{item}}}}"), schema(), &[]);
    assert_eq!(whole_row.data["agreement"], Value::Null);
}

#[test]
fn a_bare_enum_is_the_field_result() {
    let reply = label(r#"echo '"{{answer}}"'"#, json!({"enum": ["billing"]}), &[]);
    assert_eq!(reply.data["tally"], json!({"result": {"billing": 2}}));
}
