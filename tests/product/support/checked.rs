//! A project with a checker that, like a compiler, reports only the first of its phases that fails.

use serde_json::{Value, json};

use super::project::Project;

const CHECKER: &str = r#"
if [ -e crash ]; then echo 'Traceback (most recent call last):' >&2; exit 1; fi
for phase in SYNTAX ONE TWO THREE; do
    found=$(for file in *.txt; do
        grep -qxs "$file" excluded || grep -Hn "$phase" "$file"
    done | grep -v noqa | sed 's/^\([^:]*:[0-9]*:\)/\1 error: /')
    if [ -n "$found" ]; then echo "$found"; exit 1; fi
done
echo 'All checks passed!'"#;

/// A task that fixes the findings of the item's own file.
pub const FIX: &str = r"sed -i 's/ONE\|TWO\|THREE/fixed/' {{item}}";

pub fn checked(files: &[(&str, &str)]) -> Project {
    let project = Project::committed(files);
    project.script("checker", CHECKER);
    project
}

/// The arguments of a call that fixes the checker's findings, with `more` added.
pub fn fixing(task: &str, mut more: Value) -> Value {
    more["items_command"] = json!("checker");
    more["edit"] = json!(true);
    more["task"] = json!(task);
    more
}
