//! Cutting a long text into pieces that join back to it.

/// Pieces of at most `size` characters. One is blank only where a gap is longer than a piece.
pub fn split(mut text: &str, size: usize) -> Vec<&str> {
    let mut pieces = Vec::new();
    let trailing_space = text.len() - text.trim_end().len();
    while let Some((mut end, _)) = text.char_indices().nth(size.max(1)) {
        // The last word stays with the space that follows it.
        if end + trailing_space >= text.len() && text.len() > trailing_space {
            let last = text[..text.len() - trailing_space].char_indices().next_back();
            end = last.map(|(at, _)| at).filter(|at| *at > 0).unwrap_or(end);
        }
        let (piece, rest) = text.split_at(best_cut(text, end));
        pieces.push(piece);
        text = rest;
    }
    pieces.extend(Some(text).filter(|rest| !rest.is_empty()));
    pieces
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Boundary {
    Word,
    Line,
    Sentence,
    Paragraph,
    Heading,
}

/// The last of the strongest boundaries up to `end`. One in the first third would leave a scrap,
/// so it counts as no more than a word's.
fn best_cut(text: &str, end: usize) -> usize {
    let mut best = None;
    let mut last_visible = None;
    let mut gap_start = 0;
    for (at, c) in text.char_indices().take_while(|(at, _)| *at <= end) {
        if c.is_whitespace() {
            continue;
        }
        if let Some(before) = last_visible
            && let Some(boundary) = boundary(before, &text[gap_start..at], c)
        {
            best = best.max(Some((if at < end / 3 { Boundary::Word } else { boundary }, at)));
        }
        last_visible = Some(c);
        gap_start = at + c.len_utf8();
    }
    best.map_or(end, |(_, at)| at)
}

fn boundary(before: char, gap: &str, after: char) -> Option<Boundary> {
    if gap.is_empty() {
        return "。！？".contains(before).then_some(Boundary::Sentence);
    }
    Some(match gap.matches('\n').count() {
        1.. if after == '#' && gap.ends_with('\n') => Boundary::Heading,
        2.. => Boundary::Paragraph,
        _ if ".!?。！？".contains(before) => Boundary::Sentence,
        1 => Boundary::Line,
        0 => Boundary::Word,
    })
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn a_cut_is_at_the_strongest_boundary_that_fits() {
        let text = "# One\n\nFirst part.\n\n# Two\n\nIt goes on. And on and on\n";
        assert_eq!(
            split(text, 40),
            ["# One\n\nFirst part.\n\n", "# Two\n\nIt goes on. And on and on\n"]
        );
        assert_eq!(split("It goes on. And on and on", 20), ["It goes on. ", "And on and on"]);
        assert_eq!(split("one two\n", 7), ["one ", "two\n"]);
        assert_eq!(split("ééééé", 2), ["éé", "éé", "é"]);
    }
}
