//! Finds work that grows faster than its input, which short inputs cannot show and long ones are too slow to find.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// One input in this many is also tried stretched. Its hash decides, so a finding can be replayed.
const ONE_IN: u64 = 1024;
const LONGEST_PIECE: usize = 200;

/// In CPU time, so that a busy machine finds nothing. A page that uses up its budget for links takes most of this.
const SLOWEST: Duration = Duration::from_secs(5);

pub fn run(drive: fn(&[u8]), input: &[u8]) {
    drive(input);
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    let dice = hasher.finish();
    if input.is_empty() || !dice.is_multiple_of(ONE_IN) {
        return;
    }
    // Something as long as a URL or a header may be, and after it very many of something that may refer to it.
    let (front, back) = input.split_at((dice >> 16) as usize % input.len());
    let ((front, long), (back, many)) = (stretch(front, dice >> 32, 12 << 10), stretch(back, dice >> 48, 256 << 10));
    let start = cpu_time();
    drive(&[front, back].concat());
    let took = cpu_time() - start;
    assert!(took < SLOWEST, "{took:?} with `{}` and `{}` repeated", long.escape_ascii(), many.escape_ascii());
}

/// `part` with one piece of it repeated to fill `length` bytes, and that piece. It runs from a mark to the next of the
/// same, so it tends to be a whole line, tag or list item.
fn stretch(part: &[u8], dice: u64, length: usize) -> (Vec<u8>, &[u8]) {
    let marks: Vec<_> = (0..part.len()).filter(|at| !part[*at].is_ascii_alphanumeric()).collect();
    let Some(chosen) = (dice as usize).checked_rem(marks.len()) else { return (part.to_vec(), &[]) };
    let (before, rest) = part.split_at(marks[chosen]);
    let again = rest[1..].iter().take(LONGEST_PIECE).position(|byte| *byte == rest[0]);
    let (piece, after) = rest.split_at(again.unwrap_or(0) + 1);
    ([before, &piece.repeat(length / piece.len()), after].concat(), piece)
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}
