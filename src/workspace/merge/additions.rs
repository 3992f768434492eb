//! Keeping the lines that several items added at one place: each block whole, once, in item order.
//!
//! Git cannot do this. It knows two sides and no order, and it moves the lines that two blocks
//! share out of the conflict, which splices them. Nothing here touches a file.

use std::collections::HashSet;
use std::ops::{Range, RangeInclusive};

use similar::{Algorithm, DiffTag};

type Line<'a> = &'a [u8];

/// One item's change to a text.
#[derive(Clone, Copy)]
pub struct Edit<'a> {
    pub index: usize,
    pub old: &'a [u8],
    pub new: &'a [u8],
}

/// What remains for a plain three-way merge, once the overlapping blocks are in `current`.
/// All three texts end with a newline.
pub struct MergeInput {
    pub current: Vec<u8>,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
    lacks_newline: bool,
}

impl MergeInput {
    /// Gives the merged text the ending that the sides agree on.
    pub fn finish(&self, merged: Vec<u8>) -> Vec<u8> {
        if self.lacks_newline { without_newline(merged) } else { merged }
    }
}

/// Puts the blocks of `edit` among those that `current` has at the same places, which `others`
/// may have added. With `is_union`, two replacements of the same lines are such blocks too.
/// Returns `None` if no blocks overlap.
pub fn combine(current: &[u8], edit: Edit, others: &[Edit], is_union: bool) -> Option<MergeInput> {
    let texts = Texts::of(current, edit, others)?;
    let base = lines(&texts.old);
    let blocks = texts.other_blocks();
    let mut theirs = hunks(&texts.old, &texts.current);
    let mut mine = hunks(&texts.old, &texts.new);
    let count = mine.len();
    mine.retain(|hunk| {
        if !is_union && !hunk.replaced.is_empty() {
            return true;
        }
        let Some(mut overlap) = Overlap::find(hunk, &theirs, &blocks) else { return true };
        overlap.insert(edit.index);
        overlap.store(&mut theirs);
        false
    });
    let lacks_newline = if lacks_newline(edit.old) {
        lacks_newline(current) && lacks_newline(edit.new)
    } else {
        lacks_newline(current) || lacks_newline(edit.new)
    };
    (mine.len() < count).then(|| MergeInput {
        current: patched(&base, &theirs),
        new: patched(&base, &mine),
        old: texts.old.clone(),
        lacks_newline,
    })
}

/// Takes the blocks of `edit` out of `current`, but for those that were there `before` it landed,
/// and leaves the rest of the edit, reversed. Returns `None` if it has no block to take out.
pub fn withdraw(current: &[u8], edit: Edit, before: &[u8], others: &[Edit]) -> Option<MergeInput> {
    let texts = Texts::of(current, edit, others)?;
    let base = lines(&texts.old);
    let blocks = texts.other_blocks();
    let before = with_newline(before, texts.line_end);
    let earlier = hunks(&texts.old, &before);
    let mut theirs = hunks(&texts.old, &texts.current);
    let mut mine = hunks(&texts.old, &texts.new);
    let count = mine.len();
    mine.retain(|hunk| {
        let was_there = Overlap::find(hunk, &earlier, &blocks)
            .is_some_and(|overlap| overlap.place_of_block().is_some());
        if was_there {
            return false;
        }
        let Some(mut overlap) = Overlap::find(hunk, &theirs, &blocks) else { return true };
        let Some(place) = overlap.place_of_block() else { return true };
        overlap.lines.drain(place);
        if overlap.lines.is_empty() {
            overlap.lines = base[overlap.replaced.clone()].to_vec();
        }
        overlap.store(&mut theirs);
        false
    });
    let current_text = patched(&base, &theirs);
    let lacks_newline = lacks_newline(if current_text == texts.old { edit.old } else { current });
    (mine.len() < count).then(|| MergeInput {
        current: current_text,
        old: patched(&base, &mine),
        new: texts.old.clone(),
        lacks_newline,
    })
}

/// Every version with a final newline, so that adding after the last line does not change that line.
struct Texts {
    current: Vec<u8>,
    old: Vec<u8>,
    new: Vec<u8>,
    others: Vec<(usize, Vec<u8>, Vec<u8>)>,
    line_end: &'static [u8],
}

/// A block that another item added.
struct Block<'a> {
    index: usize,
    hunk: Hunk<'a>,
    /// Whether the item started from the same text, so that line numbers can be compared.
    shares_base: bool,
}

impl Texts {
    /// Returns `None` for a binary file.
    fn of(current: &[u8], edit: Edit, others: &[Edit]) -> Option<Self> {
        let sides = [edit.old, current, edit.new];
        if sides.iter().any(|text| text.contains(&0)) {
            return None;
        }
        let first_line = sides.iter().find_map(|text| Some(&text[..memchr::memchr(b'\n', text)?]));
        let is_crlf = first_line.is_some_and(|line| line.ends_with(b"\r"));
        let line_end: &[u8] = if is_crlf { b"\r\n" } else { b"\n" };
        let [old, current, new] = sides.map(|text| with_newline(text, line_end));
        let mut others: Vec<_> = others
            .iter()
            .map(|other| {
                (other.index, with_newline(other.old, line_end), with_newline(other.new, line_end))
            })
            .collect();
        others.sort_by_key(|(index, ..)| *index);
        Some(Self { current, old, new, others, line_end })
    }

    fn other_blocks(&self) -> Vec<Block<'_>> {
        let mut blocks = Vec::new();
        for (index, old, new) in &self.others {
            let shares_base = *old == self.old;
            let block = |hunk| Block { index: *index, hunk, shares_base };
            blocks.extend(hunks(old, new).into_iter().map(block));
        }
        blocks
    }
}

struct Hunk<'a> {
    /// The lines of the base that the hunk replaces.
    replaced: Range<usize>,
    lines: Vec<Line<'a>>,
    /// Where the hunk could start and give the same text. A block that begins or ends like the lines
    /// beside it has several such places, and a diff picks any.
    places: RangeInclusive<usize>,
}

impl<'a> Hunk<'a> {
    /// The hunk's lines when it starts at `at`. Sliding a block past equal lines rotates the block.
    fn lines_at(&self, at: usize) -> Vec<Line<'a>> {
        let mut lines = self.lines.clone();
        let distance = at.abs_diff(self.replaced.start) % lines.len().max(1);
        if at < self.replaced.start {
            lines.rotate_right(distance);
        } else {
            lines.rotate_left(distance);
        }
        lines
    }
}

fn hunks<'a>(old: &'a [u8], new: &'a [u8]) -> Vec<Hunk<'a>> {
    let base = lines(old);
    let side = lines(new);
    let ops = similar::capture_diff_slices(Algorithm::Myers, &base, &side);
    let changed = ops.iter().filter(|op| op.tag() != DiffTag::Equal);
    let found: Vec<_> = changed.map(|op| (op.old_range(), op.new_range())).collect();
    let hunk = |(number, (replaced, added)): (usize, &(Range<usize>, Range<usize>))| {
        let at = replaced.start;
        let lines = side[added.clone()].to_vec();
        let floor = number.checked_sub(1).map_or(0, |previous| found[previous].0.end + 1);
        let ceiling =
            found.get(number + 1).map_or(base.len(), |(next, _)| next.start.saturating_sub(1));
        let mut places = at..=at;
        if replaced.is_empty() {
            let above = base[floor.min(at)..at].iter().rev().zip(lines.iter().rev().cycle());
            let below = base[at..ceiling.max(at)].iter().zip(lines.iter().cycle());
            let up = above.take_while(|(a, b)| a == b).count();
            places = at - up..=at + below.take_while(|(a, b)| a == b).count();
        }
        Hunk { replaced: replaced.clone(), lines, places }
    };
    found.iter().enumerate().map(hunk).collect()
}

/// A block, and the lines that the other side has at its place.
struct Overlap<'a> {
    block: Vec<Line<'a>>,
    /// The index of the other side's hunk.
    number: usize,
    replaced: Range<usize>,
    lines: Vec<Line<'a>>,
    /// The items that `lines` came from, in order.
    owners: Vec<(usize, Range<usize>)>,
}

impl<'a> Overlap<'a> {
    /// Of the places that both hunks can slide to, this takes the one with most lines of known items.
    fn find(mine: &Hunk<'a>, theirs: &[Hunk<'a>], blocks: &[Block]) -> Option<Self> {
        let length = mine.replaced.len();
        let alike = theirs.iter().enumerate().filter(|(_, hunk)| {
            hunk.replaced.len() == length && !hunk.lines.is_empty() && !mine.lines.is_empty()
        });
        let overlaps = alike.flat_map(|(number, hunk)| {
            let first = *hunk.places.start().max(mine.places.start());
            let last = *hunk.places.end().min(mine.places.end());
            // In a long run of equal lines, the first few places stand for all.
            (first..=last).take(64).map(move |at| {
                let lines = hunk.lines_at(at);
                let owners = owners(&lines, at, blocks);
                Self { block: mine.lines_at(at), number, replaced: at..at + length, lines, owners }
            })
        });
        overlaps.min_by_key(|overlap| {
            overlap.lines.len() - overlap.owners.iter().map(|(_, at)| at.len()).sum::<usize>()
        })
    }

    fn duplicate(&self) -> Option<usize> {
        self.owners.iter().position(|(_, at)| self.lines[at.clone()] == self.block)
    }

    /// Where the block is already: as an item's whole block, or among lines that no item added.
    fn place_of_block(&self) -> Option<Range<usize>> {
        if let Some(duplicate) = self.duplicate() {
            return Some(self.owners[duplicate].1.clone());
        }
        let starts = [0].into_iter().chain(self.owners.iter().map(|(_, at)| at.end));
        let ends = self.owners.iter().map(|(_, at)| at.start).chain([self.lines.len()]);
        starts.zip(ends).find_map(|(start, end)| search(&self.lines[..end], start, &self.block))
    }

    fn insert(&mut self, index: usize) {
        let later = self.owners.iter().find(|(owner, _)| *owner > index);
        let at = later.map_or(self.lines.len(), |(_, at)| at.start);
        match self.duplicate().map(|duplicate| self.owners[duplicate].clone()) {
            // A block moves up to the place of the first item that has it, whichever landed first.
            Some((owner, duplicate)) if owner > index => {
                self.lines[at..duplicate.end].rotate_right(duplicate.len())
            }
            _ if self.place_of_block().is_some() => {}
            _ => drop(self.lines.splice(at..at, self.block.iter().copied())),
        }
    }

    fn store(self, hunks: &mut [Hunk<'a>]) {
        let places = self.replaced.start..=self.replaced.start;
        hunks[self.number] = Hunk { replaced: self.replaced, lines: self.lines, places };
    }
}

/// Finds the other items' blocks among `lines`, which start at line `at` of the base.
fn owners(lines: &[Line], at: usize, blocks: &[Block]) -> Vec<(usize, Range<usize>)> {
    let mut owners: Vec<(usize, Range<usize>)> = Vec::new();
    let mut owned = HashSet::new();
    for Block { index, hunk, shares_base } in blocks {
        let from = owners.last().map_or(0, |(_, at)| at.end);
        // A block of n lines has only n rotations.
        let places = hunk.places.clone().filter(|place| !shares_base || *place == at);
        let rotations = places.take(hunk.lines.len()).map(|place| hunk.lines_at(place));
        let found = rotations
            .filter(|block| !owned.contains(&block[..]))
            .filter_map(|block| search(lines, from, &block))
            .min_by_key(|found| found.start);
        if let Some(found) = found {
            owned.insert(&lines[found.clone()]);
            owners.push((*index, found));
        }
    }
    owners
}

fn search(lines: &[Line], from: usize, block: &[Line]) -> Option<Range<usize>> {
    let start = from + lines[from..].windows(block.len().max(1)).position(|seen| seen == block)?;
    Some(start..start + block.len())
}

fn patched(base: &[Line], hunks: &[Hunk]) -> Vec<u8> {
    let mut text = Vec::new();
    let mut next = 0;
    for hunk in hunks {
        text.extend(&base[next..hunk.replaced.start.max(next)]);
        text.extend(&hunk.lines);
        next = hunk.replaced.end.max(next);
    }
    text.extend(&base[next..]);
    text.into_iter().flat_map(|line: &Line| line.iter().copied()).collect()
}

fn lines(text: &[u8]) -> Vec<Line<'_>> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

fn lacks_newline(text: &[u8]) -> bool {
    text.last().is_some_and(|byte| *byte != b'\n')
}

fn with_newline(text: &[u8], line_end: &[u8]) -> Vec<u8> {
    [text, if lacks_newline(text) { line_end } else { b"" }].concat()
}

fn without_newline(mut text: Vec<u8>) -> Vec<u8> {
    if text.pop_if(|byte| *byte == b'\n').is_some() {
        text.pop_if(|byte| *byte == b'\r');
    }
    text
}
