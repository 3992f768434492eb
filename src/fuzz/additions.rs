//! Blocks that items add at one place.

use super::{Check, choices};
use crate::workspace::merge::additions::{Edit, combine, withdraw};

pub const CHECKS: &[Check] = &[
    Check { run: blocks_end_up_in_item_order, samples: &["# Changes\n\n- old\n", "a\r\nb", ""] },
    Check {
        run: any_three_texts,
        samples: &["a\nb\n|a\nx\nb\n|a\nx\ny\nb\n", "}\n|}\n}\n|f\n}\n}"],
    },
];

/// The order in which the blocks land makes no difference.
fn blocks_end_up_in_item_order(input: &[u8]) {
    let mut rng = choices(input);
    let mut old: Vec<u8> = input.iter().copied().filter(|byte| !b"\0\r@".contains(byte)).collect();
    old.push(b'\n');
    let lines: Vec<_> = old.split_inclusive(|byte| *byte == b'\n').collect();
    let (above, below) = lines.split_at(rng.usize(..=lines.len()));
    let block = |index| format!("@{index}\n@shared\n@{index} again\n").into_bytes();
    let with = |blocks: Vec<u8>| [above.concat(), blocks, below.concat()].concat();
    let texts: Vec<_> = (0..4).map(|index| with(block(index))).collect();
    let mut edits: Vec<_> =
        texts.iter().enumerate().map(|(index, new)| Edit { index, old: &old, new }).collect();
    rng.shuffle(&mut edits);
    let mut current = edits[0].new.to_vec();
    for landed in 1..edits.len() {
        let rest = combine(&current, edits[landed], &edits[..landed], false).expect("blocks meet");
        assert_eq!(rest.old, rest.new, "a part of the edit is left over");
        current = rest.finish(rest.current.clone());
    }
    assert_eq!(current, with((0..4).flat_map(block).collect()));
}

/// No line of the current text is lost, and nothing panics.
fn any_three_texts(input: &[u8]) {
    let mut texts = input.split(|byte| *byte == b'|');
    let [old, current, new] = [(); 3].map(|()| texts.next().unwrap_or_default());
    let edit = Edit { index: 1, old, new };
    let other = Edit { index: 0, old, new: current };
    // Any result will do, so long as there is no panic.
    let _ = withdraw(current, edit, old, &[other]);
    if let Some(rest) = combine(current, edit, &[other], false) {
        let mut kept = rest.current.split(|byte| *byte == b'\n');
        for line in current.split(|byte| *byte == b'\n') {
            assert!(kept.any(|kept| kept.starts_with(line)), "a line is gone");
        }
    }
}
