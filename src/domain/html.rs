//! Self-contained pages: one file, with no script and nothing fetched.

use super::text::printable;

/// Should some text ever miss [`escape`], the browser still runs and loads nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; form-action 'none'";

const STYLE: &str = "
:root { color-scheme: light dark; --page: #fff; --ink: #1c2128; --muted: #59636e;
  --line: #d8dee4; --panel: #f5f7f9; --good: #2a9d8f; --bad: #c9302c; --warn: #d99a00;
  --busy: #3b74d9 }
@media (prefers-color-scheme: dark) { :root { --page: #0f1318; --ink: #e4e9ee;
  --muted: #98a2ad; --line: #30373f; --panel: #191f26; --bad: #ff6b64; --busy: #6ea0ff } }
* { box-sizing: border-box; print-color-adjust: exact }
body { max-width: 70rem; margin: 0 auto; padding: 1.5rem 1rem 3rem; background: var(--page);
  color: var(--ink); font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { font-size: 1.4rem; margin: 0 0 .75rem }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
h3 { font-size: 1rem; margin: 1rem 0 .25rem }
p { margin: .25rem 0 }
pre { margin: .25rem 0 .6rem; padding: .5rem .7rem; background: var(--panel);
  border-radius: 6px; white-space: pre-wrap; font-size: 13px }
.muted { color: var(--muted) }
.cards { display: flex; flex-wrap: wrap; gap: .5rem; margin: 0 0 1rem }
.cards div { flex: 1 0 7rem; padding: .5rem .8rem; background: var(--panel); border-radius: 6px;
  color: var(--muted) }
.cards b { display: block; font-size: 1.4rem; color: var(--ink); white-space: nowrap }
.scroll { overflow-x: auto; margin: .5rem 0 }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums;
  overflow-wrap: break-word }
th, td { padding: .3rem .8rem .3rem 0; border-bottom: 1px solid var(--line); text-align: left;
  vertical-align: top }
th { color: var(--muted); font-weight: 500 }
";

/// Makes text safe between tags and inside a quoted attribute.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in printable(text).chars() {
        match c {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            '\'' => escaped += "&#39;",
            c => escaped.push(c),
        }
    }
    escaped
}

/// A whole document. `title` is text; `extra_style` and `body` are trusted markup.
pub fn page(title: &str, extra_style: &str, body: &str) -> String {
    let title = escape(title);
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>{STYLE}{extra_style}</style>\n</head>\n\
         <body>\n<h1>{title}</h1>\n{body}</body>\n</html>\n"
    )
}

/// An element that holds only text.
pub fn element(tag: &'static str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>\n", escape(text))
}

/// A paragraph of secondary text.
pub fn note(text: &str) -> String {
    format!("<p class=\"muted\">{}</p>\n", escape(text))
}

/// Headline figures, each a label and a value.
pub fn cards(figures: &[(&str, String)]) -> String {
    let card = |(label, value): &(&str, String)| {
        format!("<div><b>{}</b>{}</div>", escape(value), escape(label))
    };
    format!("<div class=\"cards\">{}</div>\n", figures.iter().map(card).collect::<String>())
}

/// A table whose cells are all text.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    let header: String = header.iter().map(|name| element("th", name)).collect();
    let mut html = format!("<div class=\"scroll\"><table>\n<tr>{header}</tr>\n");
    for row in rows {
        html += "<tr>";
        html.extend(row.iter().map(|cell| element("td", cell)));
        html += "</tr>\n";
    }
    html + "</table></div>\n"
}
