//! Random crawls through the real pacer. The site keeps its own account of what it saw, and the pacer
//! is held to that both ways: nothing goes early, and nothing waits without cause.

use std::cell::RefCell;
use std::collections::BTreeSet;

use futures_util::future::join_all;
use proptest::prelude::*;
use proptest::{option, sample};
use tokio::time::timeout;

use super::methods::hours;
use super::*;
use crate::policy::pace::{Daily, Pause, Throttle};
use crate::testing::seeded;

/// The crawl starts 20 s before midnight. If there are hours, they leave out the minute after it.
const START: &str = "2027-01-15T23:59:40Z";
const MIDNIGHT: Duration = secs(20);

/// The margins of a gap and a pause, and the rounding of the timer.
const SLACK: Duration = ms(55);

#[derive(Clone, Debug)]
struct Planned {
    arrives: Duration,
    kind: Kind,
    patience: Duration,
    handshake: Duration,
    latency: Duration,
    /// Absent for a time-out.
    status: Option<u16>,
    retry_after: Option<u64>,
    /// Requests left, and seconds to spend them in.
    quota: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    Joins,
    Leaves,
    Goes,
    Withdraws,
    Sent,
    Answered,
}

fn time(tenths: std::ops::Range<u64>) -> impl Strategy<Value = Duration> {
    tenths.prop_map(|tenths| ms(tenths * 100))
}

prop_compose! {
    fn planned()(
        arrives in time(0..300),
        kind in sample::select(&[Kind::Subresource, Kind::SiteFile, Kind::Page, Kind::Page, Kind::Page][..]),
        patience in prop_oneof![time(0..100), Just(secs(1000))],
        handshake in time(0..15),
        latency in time(0..40),
        status in option::weighted(0.9, sample::select(&[200, 200, 200, 200, 404, 429, 500, 502, 503][..])),
        retry_after in option::weighted(0.2, 1..10u64),
        quota in option::weighted(0.2, (0..3u64, 1..15u64)),
    ) -> Planned {
        let retry_after = retry_after.filter(|_| status > Some(200));
        let quota = quota.filter(|_| status.is_some() && retry_after.is_none());
        Planned { arrives, kind, patience, handshake, latency, status, retry_after, quota }
    }
}

prop_compose! {
    fn settings()(
        least in prop_oneof![Just(Duration::ZERO), time(1..15)],
        spread in prop_oneof![Just(Duration::ZERO), time(1..10)],
        concurrency in 1..4u32,
        throttle in option::of((1..4u32, time(20..80))),
        pause in option::of((1..5u32, time(1..50))),
        daily in option::weighted(0.3, 1..10u64),
        has_hours in prop::bool::weighted(0.3),
    ) -> Settings {
        Settings {
            interval: Interval { least, most: least + spread },
            concurrency,
            throttle: throttle.map(|(factor, most)| Throttle { factor: factor.into(), most }),
            pause: pause.map(|(every, length)| Pause { every, length }),
            daily: daily.map(Daily::Requests),
            hours: hours("00:01-00:00", "UTC", Duration::ZERO).filter(|_| has_hours),
            max_wait: secs(10_000),
            ..every(least)
        }
    }
}

/// Plays one request's part.
async fn play(rig: &Rig, plan: &Planned, ticket: Ticket, note: impl Fn(Event)) {
    sleep(plan.arrives).await;
    let claim = Claim { ticket, ..rig.claim(plan.kind) };
    let mut permit = loop {
        note(Event::Joins);
        let Ok(Ok(mut permit)) = timeout(plan.patience, rig.permit("a.test", &claim)).await else {
            return note(Event::Leaves);
        };
        note(Event::Goes);
        sleep(plan.handshake).await;
        if permit.confirm().await.unwrap() {
            break permit;
        }
        note(Event::Withdraws);
    };
    permit.dispatched();
    permit.sent();
    note(Event::Sent);
    sleep(plan.latency).await;
    let header = match (plan.retry_after, plan.quota) {
        (Some(pause), _) => ("retry-after", pause.to_string()),
        (_, Some((left, within))) => ("ratelimit", format!("all;r={left};t={within}")),
        _ => ("server", "test".to_owned()),
    };
    note(Event::Answered);
    permit.heard(plan.status.map_or(Feedback::TIMED_OUT, |status| answer(status, &[(header.0, &header.1)]))).await;
}

/// The rules of `docs/pacing.md`, as the site would check them.
#[derive(Default)]
struct Account {
    sends: Vec<(Duration, Ticket)>,
    latency: Duration,
    failures: u32,
    back_off: Duration,
    slowed: Option<Duration>,
    paused_until: Duration,
    /// The index of the send that it answered, the requests left, and until when.
    quota: Option<(usize, u64, Duration)>,
}

impl Account {
    fn throttle(&self, settings: &Settings) -> Duration {
        settings.throttle.map(|it| self.latency.mul_f64(it.factor).min(it.most)).unwrap_or_default()
    }

    fn allows(&self, rig: &Rig, kind: Kind, interval: Duration, at: Duration) -> bool {
        let settings = &rig.settings;
        let sent =
            |wanted: fn(Kind) -> bool| self.sends.iter().filter(move |(_, it)| wanted(it.kind)).map(|(at, _)| *at);
        let (last, last_page) = (sent(|_| true).next_back(), sent(|kind| kind == Kind::Page).next_back());
        let after = |moment: Option<Duration>, gap| moment.map(|moment| moment + gap).unwrap_or_default();
        let mut due = after(last.max(self.slowed.filter(|_| !self.back_off.is_zero())), self.back_off);
        if kind != Kind::Subresource {
            due = due.max(after(last, interval.max(self.throttle(settings))));
            due = due.max(after(last_page.filter(|_| kind == Kind::Page), rig.asked.crawl_delay));
            let paced = sent(|kind| kind != Kind::Subresource).count() as u32;
            let pause = settings.pause.filter(|pause| paced > 0 && paced.is_multiple_of(pause.every));
            due += pause.map(|pause| pause.length).unwrap_or_default();
        }
        let today = sent(|_| true).filter(|sent| (*sent < MIDNIGHT) == (at < MIDNIGHT)).count() as u64;
        at >= due.max(self.paused_until)
            && self
                .quota
                .is_none_or(|(index, left, until)| at >= until || ((self.sends.len() - index - 1) as u64) < left)
            && settings.daily.is_none_or(|daily| today < daily.requests())
            && !(settings.hours.is_some() && (MIDNIGHT..MIDNIGHT + secs(60)).contains(&at))
    }

    fn answered(&mut self, rig: &Rig, ticket: Ticket, plan: &Planned, now: Duration) {
        let index = self.sends.iter().position(|(_, sent)| *sent == ticket).unwrap();
        let (sent, Interval { least, most }) = (self.sends[index].0, rig.settings.interval);
        match (plan.retry_after, plan.quota) {
            (Some(pause), _) | (_, Some((0, pause))) => self.paused_until = self.paused_until.max(now + secs(pause)),
            (_, Some((left, within))) => self.quota = self.quota.max(Some((index, left, now + secs(within)))),
            _ => {}
        }
        let floor = if plan.status == Some(200) { (self.latency + now - sent) / 2 } else { self.latency };
        self.latency = floor.max(now - sent);

        let is_well = matches!(plan.status, Some(200 | 404));
        self.failures = if is_well { 0 } else { self.failures + 1 };
        let delay = if plan.kind == Kind::SiteFile { Duration::ZERO } else { rig.asked.crawl_delay };
        if Some(sent) > self.slowed && is_well {
            let eased = self.back_off / 4 * 3;
            self.back_off = if eased > least.max(delay).max(ms(100)) { eased } else { Duration::ZERO };
        } else if Some(sent) > self.slowed && (matches!(plan.status, Some(429 | 503)) || self.failures >= 3) {
            let usual = most.max(delay).max(self.throttle(&rig.settings));
            (self.back_off, self.slowed) = ((self.back_off.max(usual) * 2).clamp(secs(1), secs(60)), Some(now));
        }
    }
}

async fn crawl(plans: &[Planned], settings: Settings, crawl_delay: Duration) {
    let rig = Rig { asked: Asked { crawl_delay, schedule: None }, ..Rig::at(START, settings) };
    // The seed is stored, so that a case draws the same intervals on every run.
    rig.pacer
        .store
        .lock()
        .save_pace("a.test", &crate::policy::pace::State::new(9309), rig.pacer.clock.stamp())
        .unwrap();
    let log = RefCell::new(Vec::new());
    join_all(plans.iter().zip(0..).map(|(plan, number)| {
        let (rig, log, ticket) = (&rig, &log, Ticket { kind: plan.kind, team: 0, number });
        play(rig, plan, ticket, move |event| log.borrow_mut().push((rig.started.elapsed(), ticket, event)))
    }))
    .await;

    let Settings { interval, concurrency, .. } = rig.settings;
    let (mut account, mut waiting) = (Account::default(), BTreeSet::<Ticket>::new());
    let (mut before, mut connecting, mut open) = (Duration::ZERO, 0, 0);
    for (now, ticket, event) in log.into_inner() {
        if let Some(first) = waiting.first().filter(|_| connecting == 0 && open < concurrency) {
            let instants = std::iter::successors(Some(before), |at| Some(*at + ms(50)));
            let allowed = |at| account.allows(&rig, first.kind, interval.most, at);
            let idle = instants.take_while(|at| *at + SLACK < now).find(|at| allowed(*at) && allowed(*at + SLACK));
            assert_eq!(idle, None, "{first:?} could have gone before {now:?}");
        }
        before = now;
        match event {
            Event::Joins => assert!(waiting.insert(ticket)),
            Event::Leaves => assert!(waiting.remove(&ticket)),
            Event::Goes => {
                assert!(waiting.remove(&ticket));
                (connecting, open) = (connecting + 1, open + 1);
                assert!(open <= concurrency, "{open} are open at {now:?}");
            }
            Event::Withdraws => (connecting, open) = (connecting - 1, open - 1),
            Event::Sent => {
                assert!(account.allows(&rig, ticket.kind, interval.least, now), "{ticket:?} went early, at {now:?}");
                account.sends.push((now, ticket));
                connecting -= 1;
            }
            Event::Answered => {
                account.answered(&rig, ticket, &plans[ticket.number as usize], now);
                open -= 1;
            }
        }
    }
    assert!(plans.iter().all(|plan| plan.patience < secs(1000)) || !account.sends.is_empty());
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_limit_is_broken_and_no_time_is_wasted(
        plans in prop::collection::vec(planned(), 1..20),
        settings in settings(),
        crawl_delay in prop_oneof![Just(Duration::ZERO), time(1..30)],
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(crawl(&plans, settings, crawl_delay));
    }
}
