//! Long texts, and the XML inside a .docx or an .ods.

use super::{Check, choices};
use crate::document::{chunks, docx, ods};

pub const CHECKS: &[Check] = &[
    Check {
        run: pieces,
        samples: &[
            "# One\n\nIt goes on. And on!\r\n\r\n## Two\n- a\n- é  \n\n\n",
            "一句。两句。 \u{a0}x",
        ],
    },
    Check {
        run: xml,
        samples: &[
            "<w:p><w:r><w:t>a &amp; b</w:t><w:tab/></w:r><w:del><w:t>x</w:t></w:del></w:p><w:tr><w:tc><w:p/></w:tc></w:tr>",
            r#"<table:table table:name="a"><table:table-row table:number-rows-repeated="2"><table:table-cell table:number-columns-repeated="2" table:number-rows-spanned="2"><text:p>a<text:s text:c="2"/>"b"</text:p></table:table-cell></table:table-row></table:table>"#,
        ],
    },
];

fn pieces(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let size = choices(input).usize(1..40);
    let pieces = chunks::split(&text, size);
    assert_eq!(pieces.concat(), text);
    assert!(pieces.iter().all(|piece| (1..=size).contains(&piece.chars().count())));
}

fn xml(input: &[u8]) {
    if let Ok(text) = docx::text_of_part(input) {
        assert!(text.len() <= 2 * input.len());
    }
    for text in ods::sheets(input).into_iter().flatten().filter_map(|sheet| sheet.into_text().ok())
    {
        let mut table = csv::ReaderBuilder::new().delimiter(b'\t').from_reader(text.as_bytes());
        assert!(table.records().all(|row| row.is_ok()), "the rows differ in width");
    }
}
