//! Counts over time, in bars that grow wider as the time grows longer.

use serde::Serialize;

pub const MOST_BARS: i64 = 120;
pub const DAY: i64 = 24 * 3_600_000;

/// In milliseconds. Each divides the next, so bars merge exactly. Past the last, the width doubles.
const WIDTHS: [i64; 14] =
    [100, 500, 1000, 5000, 10_000, 30_000, 60_000, 300_000, 600_000, 1_800_000, DAY / 24, DAY / 8, DAY / 4, DAY];

#[derive(Serialize)]
pub struct Timeline {
    pub bar_ms: i64,
    /// In order, without the empty ones.
    pub bars: Vec<Bar>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Bar {
    /// In Unix time.
    pub start_ms: i64,
    pub sent: u32,
    pub violations: u32,
    /// Those of them that broke the pace.
    pub too_fast: u32,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { bar_ms: WIDTHS[0], bars: Vec::new() }
    }
}

impl Timeline {
    /// The bar that holds `time`.
    pub fn at(&mut self, time: i64) -> &mut Bar {
        while self.would_overflow(time) {
            self.widen();
        }
        let start_ms = self.start_of(time);
        let index = self.bars.binary_search_by_key(&start_ms, |bar| bar.start_ms).unwrap_or_else(|index| {
            self.bars.insert(index, Bar { start_ms, sent: 0, violations: 0, too_fast: 0 });
            index
        });
        &mut self.bars[index]
    }

    fn start_of(&self, time: i64) -> i64 {
        time - time.rem_euclid(self.bar_ms)
    }

    fn would_overflow(&self, time: i64) -> bool {
        let (ends, start) = (self.bars.first().zip(self.bars.last()), self.start_of(time));
        ends.is_some_and(|(first, last)| {
            (last.start_ms.max(start) - first.start_ms.min(start)) / self.bar_ms >= MOST_BARS
        })
    }

    fn widen(&mut self) {
        self.bar_ms = WIDTHS.into_iter().find(|width| *width > self.bar_ms).unwrap_or(self.bar_ms * 2);
        for bar in &mut self.bars {
            bar.start_ms -= bar.start_ms.rem_euclid(self.bar_ms);
        }
        self.bars.dedup_by(|later, kept| {
            let same = later.start_ms == kept.start_ms;
            if same {
                kept.sent += later.sent;
                kept.violations += later.violations;
                kept.too_fast += later.too_fast;
            }
            same
        });
    }
}
