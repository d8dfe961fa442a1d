//! One host's pace and queue: a state machine that is told the time and never asks for it.
//!
//! A request [joins](Queue::join), [polls](Queue::poll) until it may go, connects, is reported as
//! [sent](Queue::sent), and at last as [finished](Queue::finished). The gap runs from one send to
//! the next. So that a slow handshake cannot bunch two sends, nobody else goes between a request's
//! go-ahead and its send: it holds the *turn*.

use std::collections::BTreeMap;
use std::time::Duration;

/// A point in time, as the time since the Unix epoch.
pub type Moment = Duration;

/// The shortest interval outside a `sites` entry.
pub const FLOOR: Duration = Duration::from_secs(1);

/// A site that asks for a longer pause is asked again after this one.
const LONGEST_PAUSE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub interval: Duration,
    pub concurrency: u32,
    /// The least gap between requests to all of a domain's hosts together.
    pub domain_gap: Option<Duration>,
    pub max_wait: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            interval: FLOOR,
            concurrency: 2,
            domain_gap: Some(Duration::from_millis(100)),
            max_wait: Duration::from_secs(150),
        }
    }
}

/// Site files go first, since pages are waiting on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    SiteFile,
    Page,
}

/// A place in the queue. It is drawn on arrival, so that waiting for site files, or being sent a
/// second time, does not cost a request its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub kind: Kind,
    pub number: u64,
}

/// The limits that one request is held to.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// From any request to this one.
    pub interval: Duration,
    /// From the last page to this one. Zero for a site file.
    pub crawl_delay: Duration,
    pub concurrency: u32,
}

/// What has to outlive a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    pub last_request: Option<Moment>,
    pub last_page: Option<Moment>,
    pub paused_until: Option<Moment>,
}

/// Each waiter leaves a `W` behind, by which it can be woken.
#[derive(Debug)]
pub struct Queue<W> {
    history: History,
    waiting: BTreeMap<Ticket, W>,
    in_flight: u32,
    turn: Option<Ticket>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Go,
    /// First in line, and early.
    Until(Moment),
    /// Wait to be woken.
    Blocked,
}

/// The limit that a wait is down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Interval,
    CrawlDelay,
    Paused,
    Concurrency,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forecast {
    pub wait: Duration,
    pub cause: Cause,
    pub ahead: u32,
}

impl Limits {
    pub fn gap(&self) -> Duration {
        self.interval.max(self.crawl_delay)
    }
}

impl History {
    /// The same history on a clock that reads `to` when this one's reads `from`. A request cannot
    /// have been sent in the future, whatever a clock that was put back may suggest.
    pub fn on_clock(self, from: Moment, to: Moment) -> Self {
        let shift = |moment: Moment| moment.saturating_add(to).saturating_sub(from);
        Self {
            last_request: self.last_request.map(|sent| shift(sent).min(to)),
            last_page: self.last_page.map(|sent| shift(sent).min(to)),
            paused_until: self.paused_until.map(shift),
        }
    }

    fn with_send(self, kind: Kind, at: Moment) -> Self {
        Self { last_request: Some(at), last_page: if kind == Kind::Page { Some(at) } else { self.last_page }, ..self }
    }
}

impl<W> Queue<W> {
    pub fn new(history: History) -> Self {
        Self { history, waiting: BTreeMap::new(), in_flight: 0, turn: None }
    }

    /// The history to store. It is stored ahead of a send, which is taken to happen by `soon`.
    pub fn history(&self, soon: Moment) -> History {
        self.turn.map_or(self.history, |turn| self.history.with_send(turn.kind, soon))
    }

    pub fn used_since(&self, moment: Moment) -> bool {
        self.history.last_request.max(self.history.paused_until) >= Some(moment)
    }

    pub fn join(&mut self, ticket: Ticket, waker: W) {
        self.waiting.insert(ticket, waker);
    }

    pub fn leave(&mut self, ticket: Ticket) {
        self.waiting.remove(&ticket);
    }

    /// Who has to poll again after any change.
    pub fn first(&self) -> Option<&W> {
        self.waiting.values().next()
    }

    pub fn waiters(&self) -> impl Iterator<Item = &W> {
        self.waiting.values()
    }

    /// On [`Step::Go`] the request has left the queue and is in flight.
    pub fn poll(&mut self, ticket: Ticket, limits: &Limits, now: Moment) -> Step {
        let is_first = self.waiting.keys().next() == Some(&ticket);
        if !is_first || self.turn.is_some() || self.in_flight >= limits.concurrency {
            return Step::Blocked;
        }
        let (due, _) = self.due(limits);
        if now < due {
            return Step::Until(due);
        }
        self.waiting.remove(&ticket);
        self.in_flight += 1;
        // With no gap to keep, connections may as well be made side by side.
        self.turn = (!limits.gap().is_zero()).then_some(ticket);
        Step::Go
    }

    /// The request's head was written, or it knocked and gave up, which `counts_as` a site file.
    pub fn sent(&mut self, ticket: Ticket, counts_as: Kind, now: Moment) {
        self.history = self.history.with_send(counts_as, now);
        self.turn.take_if(|turn| *turn == ticket);
    }

    pub fn finished(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    /// The site asked to be left alone. A shorter pause never cuts a longer one short.
    pub fn pause(&mut self, length: Duration, now: Moment) {
        self.history.paused_until = self.history.paused_until.max(Some(now + length.min(LONGEST_PAUSE)));
    }

    pub fn is_paused(&self, now: Moment) -> bool {
        self.history.paused_until.is_some_and(|until| now < until)
    }

    /// The least that `ticket` will have to wait, if nobody ahead of it leaves.
    pub fn forecast(&self, ticket: Ticket, limits: &Limits, now: Moment) -> Forecast {
        let (due, cause) = self.due(limits);
        let gap = limits.gap();
        // Counting takes time, and without a gap the count would change nothing.
        let ahead =
            if gap.is_zero() { 0 } else { self.waiting.range(..ticket).count() + usize::from(self.turn.is_some()) };
        let ahead = u32::try_from(ahead).unwrap_or(u32::MAX);
        let cause = match cause {
            Cause::Paused if due > now => cause,
            _ if due <= now && self.in_flight >= limits.concurrency => Cause::Concurrency,
            _ if limits.crawl_delay > limits.interval => Cause::CrawlDelay,
            _ => Cause::Interval,
        };
        Forecast { wait: due.saturating_sub(now).saturating_add(gap.saturating_mul(ahead)), cause, ahead }
    }

    fn due(&self, limits: &Limits) -> (Moment, Cause) {
        let after =
            |sent: Option<Moment>, gap| sent.map(|sent| sent.saturating_add(with_margin(gap))).unwrap_or_default();
        (after(self.history.last_request, limits.interval), Cause::Interval)
            .max((after(self.history.last_page, limits.crawl_delay), Cause::CrawlDelay))
            .max((self.history.paused_until.unwrap_or_default(), Cause::Paused))
    }
}

/// Two requests can take unequal times to reach the site. A little extra keeps the gap that it sees
/// from falling under the one that we kept.
pub fn with_margin(gap: Duration) -> Duration {
    gap.saturating_add((gap / 100).min(Duration::from_millis(10)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const LIMITS: Limits = Limits { interval: ms(1000), crawl_delay: ms(5000), concurrency: 2 };
    const FILE_LIMITS: Limits = Limits { crawl_delay: ms(0), ..LIMITS };

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    fn joined(queue: &mut Queue<()>, kind: Kind, number: u64) -> Ticket {
        queue.join(Ticket { kind, number }, ());
        Ticket { kind, number }
    }

    #[test]
    fn crawl_delay_runs_from_page_to_page_whatever_site_files_come_between() {
        let mut queue = Queue::new(History::default().with_send(Kind::Page, ms(0)));
        let page = joined(&mut queue, Kind::Page, 1);
        let file = joined(&mut queue, Kind::SiteFile, 2);
        assert_eq!(queue.poll(file, &FILE_LIMITS, ms(500)), Step::Until(ms(1010)));
        assert_eq!(queue.poll(file, &FILE_LIMITS, ms(1010)), Step::Go);
        queue.sent(file, Kind::SiteFile, ms(1010));
        assert_eq!(queue.poll(page, &LIMITS, ms(1010)), Step::Until(ms(5010)));
    }

    #[test]
    fn the_gap_runs_from_the_send_and_not_from_the_go_ahead() {
        let mut queue = Queue::new(History::default());
        let (slow, next) = (joined(&mut queue, Kind::Page, 1), joined(&mut queue, Kind::Page, 2));
        assert_eq!(queue.poll(slow, &FILE_LIMITS, ms(0)), Step::Go);
        assert_eq!(queue.poll(next, &FILE_LIMITS, ms(2000)), Step::Blocked);
        queue.sent(slow, Kind::Page, ms(3000));
        assert_eq!(queue.poll(next, &FILE_LIMITS, ms(3000)), Step::Until(ms(4010)));
    }

    #[test]
    fn a_forecast_counts_those_ahead_and_names_the_cause() {
        let mut queue = Queue::new(History::default().with_send(Kind::Page, ms(0)));
        let last = [1, 2, 3].map(|number| joined(&mut queue, Kind::Page, number))[2];
        assert_eq!(
            queue.forecast(last, &LIMITS, ms(10)),
            Forecast { wait: ms(15_000), cause: Cause::CrawlDelay, ahead: 2 }
        );
        queue.pause(ms(60_000), ms(10));
        queue.pause(ms(1), ms(10));
        assert_eq!(
            queue.forecast(last, &LIMITS, ms(10)),
            Forecast { wait: ms(70_000), cause: Cause::Paused, ahead: 2 }
        );
    }

    #[test]
    fn history_moves_between_clocks_and_no_send_lies_in_the_future() {
        let stored = History { last_request: Some(ms(900)), last_page: Some(ms(400)), paused_until: Some(ms(900)) };
        let expected =
            History { last_request: Some(ms(1500)), last_page: Some(ms(1400)), paused_until: Some(ms(1900)) };
        assert_eq!(stored.on_clock(ms(500), ms(1500)), expected);
    }

    /// One request of a simulated crawl. Times are in ticks of 100 ms.
    #[derive(Clone, Debug)]
    struct Planned {
        arrives: u64,
        kind: Kind,
        patience: u64,
        handshake: u64,
        latency: u64,
        retry_after: Option<u64>,
    }

    fn planned() -> impl Strategy<Value = Planned> {
        let kind = prop_oneof![1 => Just(Kind::SiteFile), 4 => Just(Kind::Page)];
        (0..80u64, kind, 0..400u64, 0..25u64, 0..40u64, prop::option::weighted(0.1, 1..30u64)).prop_map(
            |(arrives, kind, patience, handshake, latency, retry_after)| Planned {
                arrives,
                kind,
                patience,
                handshake,
                latency,
                retry_after,
            },
        )
    }

    proptest! {
        #![proptest_config(seeded(60))]

        /// The site keeps its own account of what it saw, and the queue is held to it both ways.
        #[test]
        fn no_limit_is_broken_and_no_time_is_wasted(
            mut plan in prop::collection::vec(planned(), 1..12),
            interval in 1..15u64,
            crawl_delay in 0..30u64,
            concurrency in 1..4u32,
        ) {
            plan.sort_by_key(|request| request.arrives);
            let tick = |count: u64| ms(count * 100);
            let ticket = |at: usize| Ticket { kind: plan[at].kind, number: at as u64 };
            let delay = |kind| if kind == Kind::Page { crawl_delay } else { 0 };
            let limits = |kind| Limits { interval: tick(interval), crawl_delay: tick(delay(kind)), concurrency };
            let mut queue = Queue::new(History::default());
            let (mut waiting, mut gone) = (Vec::<usize>::new(), Vec::<(usize, u64)>::new());
            let (mut last, mut last_page, mut paused_until) = (None::<u64>, None::<u64>, 0);

            for now in 0..500 {
                for (at, request) in plan.iter().enumerate() {
                    if now == request.arrives {
                        queue.join(ticket(at), ());
                        waiting.push(at);
                    }
                    if now == request.arrives + request.patience {
                        queue.leave(ticket(at));
                        waiting.retain(|other| *other != at);
                    }
                }
                for &(at, sends) in &gone {
                    if now == sends {
                        prop_assert!(last.is_none_or(|last| now >= last + interval));
                        prop_assert!(last_page.is_none_or(|last| now >= last + delay(plan[at].kind)));
                        queue.sent(ticket(at), plan[at].kind, tick(now));
                        last = Some(now);
                        last_page = last.filter(|_| plan[at].kind == Kind::Page).or(last_page);
                    }
                    if now == sends + plan[at].latency {
                        queue.finished();
                        if let Some(length) = plan[at].retry_after {
                            queue.pause(tick(length), tick(now));
                            paused_until = paused_until.max(now + length);
                        }
                    }
                }
                let open = gone.iter().filter(|(at, sends)| now < sends + plan[*at].latency).count();
                let first = waiting.iter().copied().min_by_key(|at| ticket(*at));
                // The margin is under one tick, so a gap of n ticks is over at tick n + 1.
                let past = |last: Option<u64>, gap| gap == 0 || last.is_none_or(|last| now > last + gap);
                let due = first.filter(|at| {
                    let connecting = gone.iter().any(|(_, sends)| now < *sends);
                    let spaced = past(last, interval) && past(last_page, delay(plan[*at].kind));
                    spaced && !connecting && open < concurrency as usize && now >= paused_until
                });
                let mut goes = |at: &usize| queue.poll(ticket(*at), &limits(plan[*at].kind), tick(now)) == Step::Go;
                let went: Vec<_> = waiting.extract_if(.., |at| goes(at)).collect();
                prop_assert_eq!(&went, &Vec::from_iter(due), "at tick {}", now);
                gone.extend(due.map(|at| (at, now + 1 + plan[at].handshake)));
            }
        }
    }
}
