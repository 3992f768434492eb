//! `experiment report` and `experiment invalidate`: commands on an experiment's records.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::cli::{CliError, say, say_json, table};
use crate::domain::refusal::Refusal;
use crate::experiment::records::{self, RecordsError};
use crate::experiment::report::{Filter, Report, page, tables};

#[derive(clap::Args)]
pub struct InvalidateArgs {
    /// The experiment's JSON Lines file
    records: PathBuf,
    /// The trials to flag
    #[arg(required = true, value_name = "TRIAL_ID")]
    trial_ids: Vec<String>,
    /// What was wrong with them
    #[arg(long, value_name = "TEXT")]
    defect: String,
}

#[derive(clap::Args)]
pub struct ReportArgs {
    /// The experiment's JSON Lines file
    records: PathBuf,
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,
    /// Also write one HTML page with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Keep only matching trials. Repeatable; values for one field are alternatives
    #[arg(long = "where", value_name = "FIELD=VALUE")]
    filters: Vec<Filter>,
}

pub fn report(args: &ReportArgs) -> Result<(), CliError> {
    let records = records::read(&args.records).map_err(refusal)?;
    let report = Report::new(&records, &args.filters).map_err(|error| {
        Refusal::new("--where", error, "Give a field and a value as the records spell them.")
    })?;
    if let Some(path) = &args.html {
        write_page(&report, path, &args.records)?;
    }
    if args.json {
        return say_json(&report);
    }
    print(&report)?;
    if let Some(path) = &args.html {
        say(&format!("\nWrote {}", path.display()))?;
    }
    Ok(())
}

fn print(report: &Report) -> Result<(), CliError> {
    say(&report.headline())?;
    for section in tables::all(report) {
        say(format!("\n{}\n{}", section.title, section.note).trim_end())?;
        let header: Vec<String> = section.header.iter().map(|name| name.to_uppercase()).collect();
        table::print(&header.iter().map(String::as_str).collect::<Vec<_>>(), section.rows)?;
    }
    report.warnings.iter().try_for_each(|warning| say(&format!("\nWarning: {warning}")))
}

fn write_page(report: &Report, path: &Path, records: &Path) -> Result<(), Refusal> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    if identity(path) == identity(records) {
        return Err(Refusal::new("--html", "that is the records file", "Name another file."));
    }
    fs::write(path, page::render(report)).map_err(|error| {
        let cause = format!("cannot write {}: {error}", path.display());
        Refusal::new("--html", cause, "Name a file in a folder that you can write to.")
    })
}

pub fn invalidate(args: InvalidateArgs) -> Result<(), CliError> {
    let InvalidateArgs { records, mut trial_ids, defect } = args;
    let defect = defect.trim();
    if defect.is_empty() {
        return Err(Refusal::new("--defect", "it is empty", "Say what was wrong.").into());
    }
    trial_ids.sort();
    trial_ids.dedup();
    records::invalidate(&records, &trial_ids, defect).map_err(refusal)?;
    say(&format!("Flagged as invalid: {}", trial_ids.join(", ")))
}

fn refusal(error: RecordsError) -> Refusal {
    let (field, fix) = match error {
        RecordsError::Read { .. } | RecordsError::Append { .. } => {
            ("RECORDS", "Check the path and its permissions.")
        }
        RecordsError::Line { .. } => ("RECORDS", "Correct or remove that line."),
        RecordsError::UnknownTrial { .. } => ("TRIAL_ID", "Give a `trial_id` from the records."),
    };
    Refusal::new(field, error, fix)
}
