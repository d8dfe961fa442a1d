//! Finds work that grows faster than its input, which short inputs cannot show and long ones are too slow to find.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// One input in this many is also tried stretched. Its hash decides, so a finding can be replayed.
const ONE_IN: usize = 1024;
const STRETCHED: usize = 256 << 10;
const LONGEST_PIECE: usize = 200;

/// CPU time, so that a busy machine finds nothing.
const SLOWEST: Duration = Duration::from_secs(2);

pub fn run(drive: fn(&[u8]), input: &[u8]) {
    drive(input);
    let Some((before, piece, after)) = piece_to_repeat(input) else { return };
    let stretched = [before, &piece.repeat(STRETCHED / piece.len()), after].concat();
    let start = cpu_time();
    drive(&stretched);
    let took = cpu_time() - start;
    assert!(took < SLOWEST, "{took:?} with `{}` repeated after `{}`", piece.escape_ascii(), before.escape_ascii());
}

/// The piece ends where its first byte comes again, so it tends to be a whole line, tag or list item.
fn piece_to_repeat(input: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    let dice = Some(hasher.finish() as usize).filter(|dice| dice % ONE_IN == 0)? / ONE_IN;
    let marks: Vec<_> = (0..input.len()).filter(|at| !input[*at].is_ascii_alphanumeric()).collect();
    let (before, rest) = input.split_at(marks[dice.checked_rem(marks.len())?]);
    let again = rest[1..].iter().take(LONGEST_PIECE).position(|byte| *byte == rest[0]);
    let (piece, after) = rest.split_at(again.unwrap_or(0) + 1);
    Some((before, piece, after))
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}
