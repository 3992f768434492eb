//! `items_file`, in each of its formats.

use serde_json::Value;

use super::{Check, choices};
use crate::config::Settings;
use crate::domain::item::Item;
use crate::domain::mask::Masker;
use crate::domain::refusal::Refusal;
use crate::domain::request::{Source, TaskSpec};
use crate::plan::items::{self, Table};

pub const CHECKS: &[Check] = &[
    Check {
        run: any_file,
        samples: &[
            "name,city\r\nAda,\"London, \"\"UK\"\"\"\r\n\"two\nlines\",é\r\n",
            "sep=;\nA title\n\nName;;City;\na;x;b;\nTotal;;2;\n",
            "\u{feff}# note\nname\tn\n\"Hi\", she said\t1\n",
            "name,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q,r,s\na,,,,,,,,,,,,,,,,,,\n,,,,,,,,,,,,,,,,,b,\n",
            "name, city\na, b|c\n",
            "n\0a\0m\0e\0\n\0a\0\n\0",
            "{\"name\":\"a\",\"n\":[1]}\n{\"city\":null}\n\"b\"\n",
            "[{\"name\":\"a\"},\n2, \"c\"]",
        ],
    },
    Check {
        run: written_table,
        samples: &[
            "a~b, c~ \"d\" ~two\nlines~~é;|\t~# e~sep=;~1~2~3~4",
            "\"~'~ ~,~x~y",
            "Ada~npc~field a~item~Field_B~field c~item~field b~field a~x~item~2",
        ],
    },
];

pub fn load(bytes: &[u8], extension: &str, task: &str) -> Result<Table, Refusal> {
    let dir = super::scratch();
    let config = dir.path().join("config.toml");
    let name = format!("items.{extension}");
    std::fs::write(&config, "limits.max_items = 100000").unwrap();
    std::fs::write(dir.path().join(&name), bytes).unwrap();
    let settings = Settings::load(Some(&config), Some(dir.path())).unwrap();
    let spec = TaskSpec { task: Some(task.into()), ..TaskSpec::default() };
    let mut table = items::load(Source::File(name), &spec, &[], &settings)?;
    table.screen(&Masker::default())?;
    Ok(table)
}

fn any_file(input: &[u8]) {
    let task = choices(input).choice(["{{item}}", "{{name}}", "{{name}} {{city}}"]).unwrap();
    for extension in ["csv", "tsv", "txt", "json", "jsonl"] {
        let Table { columns, items, .. } = match load(input, extension, task) {
            Ok(table) => table,
            Err(refusal) => {
                assert!(refusal.field == "items_file" && refusal.to_string().len() < 1000);
                continue;
            }
        };
        assert!(!items.is_empty() && columns.len() <= 1000);
        for item in &items {
            assert!(
                item.cells.into_iter().count() <= columns.len(),
                "a cell has no column: {item:?}"
            );
            assert!(!item.text(&columns).trim().is_empty(), "an item is blank: {item:?}");
            assert_eq!(item.row(&columns).len(), columns.len(), "a column hides another");
            let stored = serde_json::to_string(item).unwrap();
            assert_eq!(serde_json::from_str::<Item>(&stored).unwrap(), *item);
        }
        if let ("json", Ok(Value::Array(values))) = (extension, serde_json::from_slice(input)) {
            assert_eq!(items.len(), values.len());
        }
    }
}

/// The input holds cells, with `~` between them.
fn written_table(input: &[u8]) {
    let text = String::from_utf8_lossy(input).replace(['\r', '\0', '\u{feff}'], "");
    let mut rng = choices(input);
    let header = &["field a", "field b", "field c"][..rng.usize(1..=3)];
    let cells: Vec<&str> = text.split('~').collect();
    let rows: Vec<&[&str]> = cells
        .chunks_exact(header.len())
        .filter(|row| header.len() == 1 || *row != header)
        .filter(|row| row.iter().any(|cell| !cell.trim().is_empty()))
        .collect();
    if rows.is_empty() {
        return;
    }
    let delimiter = rng.choice(*b",;\t|").unwrap();
    let mut writer = csv::WriterBuilder::new()
        .delimiter(delimiter)
        .quote_style(rng.choice([csv::QuoteStyle::Necessary, csv::QuoteStyle::Always]).unwrap())
        .terminator(rng.choice([csv::Terminator::CRLF, csv::Terminator::Any(b'\n')]).unwrap())
        .from_writer(Vec::new());
    for row in std::iter::once(&header).chain(&rows) {
        writer.write_record(*row).unwrap();
    }
    let written = String::from_utf8(writer.into_inner().unwrap()).unwrap();
    let bytes = match rng.u8(..4) {
        0 => format!("\u{feff}{written}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => written.clone().into_bytes(),
    };
    let extension = if delimiter == b'\t' { "tsv" } else { "csv" };
    let last = format!("{{{{{}}}}} {{{{item}}}}", header[header.len() - 1]);
    for task in ["{{field a}}", &last, "{{item}}"] {
        let table = match load(&bytes, extension, task) {
            Ok(table) => table,
            // With no column named, the header may also read as a title or as an item.
            Err(refusal) if task == "{{item}}" => {
                assert!(refusal.cause.contains("ambiguous"), "{refusal}: {written:?}");
                continue;
            }
            // The cells may spell a total, a row of units, or rows that quotes join.
            Err(refusal) if refusal.fix.contains("JSON Lines") => continue,
            Err(refusal) => panic!("{task}: {refusal}: {written:?}"),
        };
        assert_eq!(table.columns, header, "{task}: {written:?}");
        let read: Vec<_> = table.items.iter().map(|item| Vec::from_iter(&item.cells)).collect();
        assert_eq!(read, rows, "{task}: {written:?}");
    }
}
