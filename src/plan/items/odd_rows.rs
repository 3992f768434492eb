//! Rows that may not be what they would be read as: a header that is data, a total, a row of units,
//! and rows that stray quotes join.

use super::header::is_number;
use super::rows::Row;
use crate::domain::item::Item;

/// How many rows are looked at to tell what a column holds.
const SAMPLE_ROWS: usize = 50;

/// A cell that ends in one of these words, or in its plural, is taken for a column's name.
const COLUMN_WORDS: &str = "id key name title text body content description summary note comment \
    message subject question answer prompt task input output item value type kind category label tag \
    status priority file path filename url link email address city country company customer user \
    username author owner product sku code number date time amount price quantity count word term \
    phrase sentence query topic language source target module package repo function class ticket \
    issue review feedback keyword domain";

/// Whether the first row stands out from the rows below as a header does.
pub fn is_plainly_header(header: &Row, items: &[Item]) -> bool {
    let sample = &items[..items.len().min(SAMPLE_ROWS)];
    let mut stands_out = false;
    for column in 0..header.width {
        let name = header.cell(column);
        let cells = sample.iter().map(|item| item.cell(column).trim());
        let cells: Vec<_> = cells.filter(|cell| !cell.is_empty()).collect();
        if name.is_empty() {
            continue;
        }
        let most = |test: &dyn Fn(&str) -> bool| {
            2 * cells.iter().filter(|cell| test(cell)).count() > cells.len()
        };
        if is_coded(name) && most(&|cell| shape(cell) == shape(name)) {
            return false;
        }
        let is_short = name.split_whitespace().count() <= 3;
        let is_capitalised = |cell: &str| cell.starts_with(char::is_uppercase);
        stands_out |= (is_short && is_column_word(name) && !cells.contains(&name))
            || (!is_number(name) && most(&is_number))
            || (is_short && !is_coded(name) && most(&is_coded))
            || (name.starts_with(char::is_lowercase) && most(&is_capitalised))
            || (!name.contains(' ') && most(&|cell| cell.split_whitespace().count() > 3));
    }
    stands_out || sample.is_empty()
}

/// Whether the cell is like a number, an id, an address or a path.
fn is_coded(cell: &str) -> bool {
    cell.trim_end_matches('.').contains(|c: char| c.is_numeric() || "@/.".contains(c))
}

fn is_column_word(name: &str) -> bool {
    let name = name.to_lowercase();
    let last = name.rsplit(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    COLUMN_WORDS.split(' ').any(|word| word == last || Some(word) == last.strip_suffix('s'))
}

/// `T-12` and `AB-7` have one shape, and so have `Ada` and `Bob Lee`.
fn shape(cell: &str) -> Vec<char> {
    let class = |c: char| match c {
        _ if c.is_numeric() => '9',
        _ if c.is_alphabetic() || c == '_' => 'a',
        _ => c,
    };
    let mut shape: Vec<_> = cell.chars().filter(|c| *c != ' ').map(class).collect();
    shape.dedup();
    shape
}

/// Whether a row that spans lines looks like several rows, each with a quote that was meant as text.
pub fn joins_rows(row: &Row, header: &Row, delimiter: char) -> bool {
    if row.last_line == row.line || header.cells.len() == 1 {
        return false;
    }
    // In prose, a space follows a comma.
    let starts_cell = |part: &&str| header.is_spaced() || !part.starts_with(' ');
    let text = Vec::from_iter(&row.cells).join(&delimiter.to_string());
    let is_row = |line: &str| {
        1 + line.split(delimiter).skip(1).filter(starts_cell).count() == header.cells.len()
    };
    let first_shape = |line: &str| shape(line.split([delimiter, '\n']).next().unwrap_or_default());
    let has_ditto_marks = row.cells.iter().any(|cell| {
        let ends = [delimiter, '\n'];
        let cell = cell.trim_matches(' ');
        cell.contains('\n')
            && cell.starts_with(ends)
            && cell.ends_with(ends)
            && (cell.starts_with(delimiter) || cell.ends_with(delimiter))
    });
    let own_shape = first_shape(&text);
    has_ditto_marks || text.split('\n').all(|line| is_row(line) && first_shape(line) == own_shape)
}

/// Whether the row has a label such as `Total`, and nothing else but figures.
pub fn is_total(row: &Row, is_last: bool) -> bool {
    let mut cells = row.cells.iter().filter(|cell| !cell.trim().is_empty());
    let label = cells.next().unwrap_or_default();
    if label.len() > 30 {
        return false;
    }
    let letters: String = label.to_lowercase().matches(char::is_alphabetic).collect();
    let is_label = match letters.trim_end_matches('s') {
        "subtotal" | "grandtotal" => true,
        "total" => is_last || label.starts_with('T'),
        "sum" | "summe" | "gesamt" | "totale" | "totaal" | "average" | "合计" | "合計" => {
            is_last
        }
        _ => false,
    };
    let has_figure = row.cells.iter().any(|cell| cell.contains(char::is_numeric));
    is_label && has_figure && cells.all(|cell| cell.contains(char::is_numeric))
}

/// Whether the first row has a short label over each column of numbers, and no value of its own.
pub fn starts_with_units(items: &[Item], column_count: usize) -> bool {
    let [first, below @ ..] = items else { return false };
    let below = &below[..below.len().min(SAMPLE_ROWS)];
    let holds_numbers = |column: &usize| {
        let cells = below.iter().map(|item| item.cell(*column).trim());
        let (numbers, others): (Vec<_>, Vec<_>) =
            cells.filter(|cell| !cell.is_empty()).partition(|cell| is_number(cell));
        numbers.len() > others.len()
    };
    let (numeric, others): (Vec<_>, Vec<_>) = (0..column_count).partition(holds_numbers);
    let labels: Vec<&str> = numeric.iter().map(|at| first.cell(*at).trim()).collect();
    let is_missing =
        |label: &str| ["", "-", "n/a", "na", "null", "none"].contains(&&*label.to_lowercase());
    let is_no_value = |cell: &str| is_missing(cell) || cell.starts_with(['(', '[']);
    labels.iter().all(|label| label.len() <= 20 && !is_number(label))
        && !labels.iter().all(|label| is_missing(label))
        && others.iter().all(|at| is_no_value(first.cell(*at).trim()))
}
