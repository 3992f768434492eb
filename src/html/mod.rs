//! Self-contained pages: one file, with nothing fetched.

use base64::Engine;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use crate::domain::text::printable;

/// Should some text ever go unescaped, the browser still loads nothing, and runs only our script.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; form-action 'none'";

const STYLE: &str = include_str!("page.css");

/// A whole document. Control characters are replaced, since escaping lets them through.
pub fn page(
    title: &str,
    extra_style: &'static str,
    script: Option<&'static str>,
    body: Markup,
) -> String {
    let hash =
        script.map(|it| base64::engine::general_purpose::STANDARD.encode(Sha256::digest(it)));
    let allowed = hash.map(|hash| format!("; script-src 'sha256-{hash}'")).unwrap_or_default();
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content={ (POLICY) (allowed) };
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(STYLE)) (PreEscaped(extra_style)) }
            }
            body {
                h1 { (title) }
                (body)
                @if let Some(text) = script { script { (PreEscaped(text)) } }
            }
        }
    };
    printable(&document.into_string()) + "\n"
}

/// A paragraph of secondary text.
pub fn note(text: &str) -> Markup {
    html! { p.muted { (text) } }
}

/// A table whose cells are all text.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> Markup {
    html! {
        div.scroll {
            table {
                tr { @for name in header { th { (name) } } }
                @for row in rows {
                    tr { @for cell in row { td { (cell) } } }
                }
            }
        }
    }
}
