//! Carries the reports of all lanes to Redis, and the views back. Reports that fall due together travel together.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::Notify;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Lanes;
use super::lane::Lane;
use super::share::Next;
use crate::clock::Clock;
use crate::policy::Refusal;
use crate::policy::pace::Moment;
use crate::store::fleet::{Fleet, Link, Report, View};

/// Reports in one round trip.
const BATCH: usize = 256;

pub struct Desk {
    pub fleet: Arc<Fleet>,
    inbox: Mutex<Inbox>,
    bell: Notify,
    /// Written to while reports are drawn up.
    together: RwLock<()>,
}

#[derive(Default)]
struct Inbox {
    changed: HashSet<Arc<str>>,
    /// The lanes that Redis has more to hear of.
    owing: HashMap<Arc<str>, TaskTrackerToken>,
}

impl Desk {
    pub fn open(fleet: Arc<Fleet>, lanes: Lanes, clock: Clock) -> Arc<Self> {
        let desk = Arc::new(Self { fleet, inbox: Mutex::default(), bell: Notify::new(), together: RwLock::default() });
        tokio::spawn(desk.clone().work(lanes, clock));
        desk
    }

    /// The lane may have something to report, when next there is a trip.
    pub fn note(&self, key: &Arc<str>) {
        let mut inbox = self.inbox.lock();
        inbox.changed.insert(key.clone());
        inbox.owing.entry(key.clone()).or_insert_with(|| self.fleet.owing.token());
    }

    pub fn ring(&self) {
        self.bell.notify_one();
    }

    pub fn is_owed(&self, key: &str) -> bool {
        self.inbox.lock().owing.contains_key(key)
    }

    /// Changes made while this is held go in one round trip.
    pub fn together(&self) -> RwLockReadGuard<'_, ()> {
        self.together.read_recursive()
    }

    async fn work(self: Arc<Self>, lanes: Lanes, clock: Clock) {
        let mut links = self.fleet.watch();
        loop {
            let link = links.borrow_and_update().clone();
            // Those who wait are turned away if Redis has gone, and each lane says all that it knows if it is back.
            let all: Vec<_> = lanes.lock().values().cloned().collect();
            all.into_iter().for_each(|lane| lane.wake_all());
            let serving = async {
                if let Ok(link) = link {
                    self.serve(&link, &lanes, clock).await.ok();
                }
                std::future::pending::<()>().await;
            };
            tokio::select! { _ = links.changed() => {}, () = serving => {} }
        }
    }

    async fn serve(&self, link: &Link, lanes: &Lanes, clock: Clock) -> Result<(), Refusal> {
        let (mut pushed, mut alarms) = (self.fleet.views.lock().await, BTreeSet::new());
        loop {
            let (reporting, reports) = self.draw_up(link, lanes, &mut alarms, clock.now());
            if !reports.is_empty() {
                let replies = link.report(&reports).await?;
                link.has_read(replies.iter().map(|(_, view)| view.news).max().unwrap_or(0)).await?;
                for ((lane, report), (is_accepted, view)) in reporting.iter().zip(&reports).zip(replies) {
                    lane.see(link, &view, Some((report, is_accepted)));
                }
            }
            let alarm = alarms.first().map_or(Moment::MAX, |(at, _)| *at);
            let mut views = Vec::new();
            tokio::select! {
                biased;
                _ = pushed.recv_many(&mut views, BATCH) => {}
                () = self.bell.notified() => {}
                () = clock.sleep_until(alarm) => {}
            }
            for (_, view) in views.iter().filter(|(number, _)| *number == link.number) {
                Self::deliver(link, lanes, view).await?;
            }
        }
    }

    /// A cool-down or a verdict that came before the turn did is known before the turn is used.
    async fn deliver(link: &Link, lanes: &Lanes, view: &View) -> Result<(), Refusal> {
        link.has_read(view.news).await?;
        let lane = lanes.lock().get(view.key.as_str()).cloned();
        lane.inspect(|lane| lane.see(link, view, None));
        Ok(())
    }

    fn draw_up(
        &self,
        link: &Link,
        lanes: &Lanes,
        alarms: &mut BTreeSet<(Moment, Arc<str>)>,
        now: Moment,
    ) -> (Vec<Arc<Lane>>, Vec<Report>) {
        let _alone = self.together.write();
        let mut due = std::mem::take(&mut self.inbox.lock().changed);
        while alarms.first().is_some_and(|(at, _)| *at <= now) {
            due.extend(alarms.pop_first().map(|(_, key)| key));
        }
        let (mut reporting, mut reports) = (Vec::new(), Vec::new());
        for key in due {
            let Some(lane) = lanes.lock().get(&key).cloned() else {
                self.inbox.lock().owing.remove(&key);
                continue;
            };
            if reports.len() == BATCH {
                self.note(&key);
                continue;
            }
            match lane.next(link) {
                (Next::Report(report), _) => {
                    reporting.push(lane);
                    reports.push(report);
                }
                (Next::At(moment), _) => drop(alarms.insert((moment, key))),
                (Next::Nothing, is_settled) => {
                    let mut inbox = self.inbox.lock();
                    if is_settled && !inbox.changed.contains(&key) {
                        inbox.owing.remove(&key);
                    }
                }
            }
        }
        (reporting, reports)
    }
}
