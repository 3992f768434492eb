//! The samples, tasks and plans that are compiled in, so that the binary needs no checkout.

use std::path::PathBuf;

use super::task::{Files, Task};

/// File names and texts.
pub const MEMOS: [(&str, &str); 6] = [
    ("memo-1.txt", include_str!("../../assets/memos/memo-1.txt")),
    ("memo-2.txt", include_str!("../../assets/memos/memo-2.txt")),
    ("memo-3.txt", include_str!("../../assets/memos/memo-3.txt")),
    ("memo-4.txt", include_str!("../../assets/memos/memo-4.txt")),
    ("memo-5.txt", include_str!("../../assets/memos/memo-5.txt")),
    ("memo-6.txt", include_str!("../../assets/memos/memo-6.txt")),
];

macro_rules! module_files {
    ($($path:expr),*; $($name:literal),*) => {
        module_files!($($path,)* $(concat!($name, ".py"), concat!($name, ".md"), concat!("tests/test_", $name, ".py")),*)
    };
    ($($path:expr),*) => {
        &[$(($path, include_str!(concat!("../../assets/modules/", $path)))),*]
    };
}

/// The project of eight broken modules: paths and texts.
const MODULE_FILES: &[(&str, &str)] = module_files!("README.md", "tests/__init__.py"; "slugify", "duration", "roman", "intervals", "csvline", "wrap", "semver", "lru");

pub const TASKS: [&str; 5] = ["memos-6", "memos-30", "fix-8", "one-item", "dependent-steps"];

/// The first plan is the default.
pub const PLANS: [(&str, &str); 5] = [
    ("sentence", include_str!("../../assets/experiments/sentence.toml")),
    ("rivals", include_str!("../../assets/experiments/rivals.toml")),
    ("inbox", include_str!("../../assets/experiments/inbox.toml")),
    ("consult", include_str!("../../assets/experiments/consult.toml")),
    ("caveat", include_str!("../../assets/experiments/caveat.toml")),
];

pub fn task(name: &str) -> Option<Task> {
    let six_memos = MEMOS.map(|(_, text)| text.to_owned());
    let task = match name {
        "memos-6" => summarise(&six_memos, include_str!("../../prompts/tasks/memos.md")),
        "memos-30" => summarise(&thirty_memos(), include_str!("../../prompts/tasks/memos.md")),
        "one-item" => Task {
            control: true,
            ..summarise(&six_memos[..1], include_str!("../../prompts/tasks/one-item.md"))
        },
        "fix-8" => Task {
            prompt: include_str!("../../prompts/tasks/fix-8.md").trim().into(),
            files: files(MODULE_FILES.iter().copied()),
            // Python runs isolated, so that no file of the agent's can pass for `unittest`.
            check: Some("python3 -I -m unittest discover -s tests -t .".into()),
            tests: vec!["/tests".into()],
            ..Task::default()
        },
        "dependent-steps" => dependent_steps(),
        _ => return None,
    };
    Some(Task { name: name.to_owned(), ..task })
}

fn files(texts: impl IntoIterator<Item = (impl Into<PathBuf>, impl Into<Vec<u8>>)>) -> Files {
    texts.into_iter().map(|(path, text)| (path.into(), (text.into(), false))).collect()
}

/// The check is that no memo was missed. It cannot judge a summary's quality.
fn summarise(memos: &[String], prompt: &str) -> Task {
    let check = format!(
        r#"n=1; while [ $n -le {} ]; do grep -Eq "memo-$n\.txt.*[[:alpha:]]{{3}}.*[[:alpha:]]{{3}}" SUMMARY.md || exit 1; n=$((n + 1)); done"#,
        memos.len()
    );
    Task {
        prompt: prompt.trim().replace("{{count}}", &memos.len().to_string()),
        files: files((1..).map(|n| format!("memos/memo-{n}.txt")).zip(memos.to_vec())),
        check: Some(check),
        ..Task::default()
    }
}

/// Each of the six memos as sent to five sites, with that site's own instruction.
fn thirty_memos() -> Vec<String> {
    const SITES: [(&str, &str); 5] = [
        ("harbour office", "Confirm to the site manager by the 3rd."),
        ("north warehouse", "Shift leads read this out at handover."),
        ("print shop", "This starts one week later here."),
        ("call centre", "Night staff are exempt for the first month."),
        ("test lab", "Send objections to the safety officer by the 12th."),
    ];
    SITES
        .iter()
        .flat_map(|(site, note)| MEMOS.map(|(_, text)| format!("{text}For the {site}: {note}\n")))
        .collect()
}

/// Each step names the next file and works on the last result, so none can be done apart.
fn dependent_steps() -> Task {
    const STEPS: [(&str, &str); 8] = [
        ("start", "Start with 7. Go on to steps/fir.txt."),
        (
            "fir",
            "Multiply by 6. If the result is even, go on to steps/oak.txt, else to steps/elm.txt.",
        ),
        (
            "oak",
            "Subtract 5. If the result is over 40, go on to steps/elm.txt, else to steps/ash.txt.",
        ),
        (
            "ash",
            "Multiply by 3. If the result is odd, go on to steps/yew.txt, else to steps/box.txt.",
        ),
        ("yew", "Add 14. Go on to steps/end.txt."),
        ("elm", "Add 100. Go on to steps/box.txt."),
        ("box", "Multiply by 2. Go on to steps/end.txt."),
        ("end", "Divide by 5. That is the final number."),
    ];
    Task {
        prompt: include_str!("../../prompts/tasks/dependent-steps.md").trim().into(),
        files: files(STEPS.map(|(name, text)| (format!("steps/{name}.txt"), format!("{text}\n")))),
        check: Some("grep -Eqx '[[:space:]]*25[[:space:]]*' ANSWER.txt".into()),
        control: true,
        ..Task::default()
    }
}
