//! The guard that owns a request's record, so that there is exactly one however the request ends.

use std::net::IpAddr;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::events::{Decision, Ends, Record, Send};
use super::{Audit, Live, Queued, Urgency};
use crate::policy::{Policy, Reason, Refusal};

/// Writes its [`Record`] when dropped.
pub struct Query {
    audit: Arc<Audit>,
    /// Shared only once it is written, with those who watch.
    record: Arc<Record>,
    started: Instant,
    sends: u32,
    /// Whether it is too late to start the request again.
    committed: Arc<AtomicBool>,
    heir: Option<oneshot::Sender<Ended>>,
    outbox: Option<Arc<Outbox>>,
}

/// How often a request has left, and the ends of the last connection, as its record has them.
pub struct Sends(u32, Option<IpAddr>, Option<IpAddr>, Option<Arc<str>>);

/// Where a record waits for the last bytes of its response to be ready.
pub type Outbox = Mutex<Option<Queued>>;

/// The record of an observed request that is over, and lacks only its verdict. It too is written when dropped.
pub struct Ended {
    audit: Arc<Audit>,
    record: Arc<Record>,
    concluded: bool,
}

impl Query {
    pub fn begin(audit: &Arc<Audit>, policy: &Policy, method: &str, url: String) -> Self {
        let record = Record::new(audit.instance.clone(), policy, method, url).into();
        Self {
            audit: audit.clone(),
            record,
            started: Instant::now(),
            sends: 0,
            committed: Arc::default(),
            heir: None,
            outbox: None,
        }
    }

    /// Starts the record afresh for `client` under `policy`. What was said and sent so far is kept.
    pub fn judge_by(&mut self, client: Option<Arc<str>>, policy: &Policy) {
        let old = &mut **self;
        let blank = Record::new(old.instance.clone(), policy, &old.method, std::mem::take(&mut old.url));
        let Record { id, initiator, client_ip, source_ip, origin_ip, origin_status, wait_ms, .. } = *old;
        let (client_user_agent, via, quote) = (old.client_user_agent.take(), old.via.take(), old.quote.take());
        *old = Record {
            id,
            initiator,
            client,
            client_ip,
            client_user_agent,
            source_ip,
            origin_ip,
            via,
            origin_status,
            quote,
            wait_ms,
            ..blank
        };
    }

    /// Tells at any later time whether it is too late to start the request again, as it is from its send on.
    pub fn is_committed(&self) -> impl Fn() -> bool + use<> {
        let committed = self.committed.clone();
        move || committed.load(Relaxed)
    }

    /// All that the site has given is a price, so nothing is lost by starting again.
    pub fn uncommit(&self) {
        self.committed.store(false, Relaxed);
    }

    /// This query's send commits `other` too.
    pub fn commit_with(&mut self, other: &Self) {
        self.committed = other.committed.clone();
    }

    /// Logs that the request is about to leave. If this fails, it must not.
    pub fn send(&mut self, ends: &Ends) -> Result<(), Refusal> {
        self.queue_send(ends)?.write()?;
        self.count_send(ends);
        Ok(())
    }

    /// The same, but the line is yet to be written, and has to be before the request leaves. It is written even if
    /// the scraper goes away meanwhile, so the record counts the send at once.
    pub fn send_later(&mut self, ends: &Ends) -> Result<Queued, Refusal> {
        self.queue_send(ends).inspect(|_| self.count_send(ends))
    }

    pub fn sends(&self) -> Sends {
        Sends(self.sends, self.source_ip, self.origin_ip, self.via.clone())
    }

    /// The line of a [later send](Self::send_later) could not be written, so the request has not left.
    pub fn take_back(&mut self, before: Sends) {
        Sends(self.sends, self.source_ip, self.origin_ip, self.via) = before;
    }

    fn queue_send(&self, ends: &Ends) -> Result<Queued, Refusal> {
        let Record { id, client, method, url, public_ips, .. } = &*self.record;
        let send = Send {
            id: *id,
            attempt: self.sends + 1,
            client: client.as_deref(),
            method,
            url,
            source_ip: ends.source_ip,
            public_ips,
            via: ends.via.as_deref(),
        };
        self.audit.queue(&send, Urgency::NowOrNever)
    }

    fn count_send(&mut self, ends: &Ends) {
        self.committed.store(true, Relaxed);
        self.sends += 1;
        let record = Arc::make_mut(&mut self.record);
        (record.source_ip, record.origin_ip, record.via) = (Some(ends.source_ip), ends.origin_ip, ends.via.clone());
        if self.sends == 1 {
            record.wait_ms = millis(self.started.elapsed());
        }
    }

    /// Once the request is over, its record goes to the receiver instead of the log.
    pub fn defer(&mut self) -> oneshot::Receiver<Ended> {
        let (heir, ended) = oneshot::channel();
        self.heir = Some(heir);
        ended
    }

    /// Ends the request, and leaves it to the owner of `outbox` to have the record written.
    pub fn end_in(mut self, outbox: Arc<Outbox>) {
        self.outbox = Some(outbox);
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Tells whoever is watching that the request has to wait.
    pub fn holding(&self, wait: Duration, why: impl FnOnce() -> String) {
        self.audit.publish(|| Live::Holding { url: self.record.url.clone(), wait, why: why() });
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        let record = Arc::make_mut(&mut self.record);
        if !record.complete && record.evidence.is_none() {
            let answered = record.status.is_some();
            let when = if answered { "before the end of the response" } else { "before there was a response" };
            record.decision = if answered { record.decision } else { Decision::Error };
            record.cut_short(&Refusal::new(
                Reason::Abandoned,
                format!("the exchange with the scraper was broken off {when}"),
            ));
        }
        record.duration_ms = millis(self.started.elapsed());
        if self.sends == 0 {
            record.wait_ms = record.duration_ms;
        }
        match self.heir.take() {
            Some(heir) => {
                drop(heir.send(Ended { audit: self.audit.clone(), record: self.record.clone(), concluded: false }))
            }
            None => {
                let line = self.audit.finish(&self.record);
                if let Some(outbox) = &self.outbox {
                    *outbox.lock() = line;
                }
            }
        }
    }
}

impl Ended {
    /// Writes the record, with the verdict that is in `notes`.
    pub fn conclude(mut self, notes: Record) {
        let record = Arc::make_mut(&mut self.record);
        (record.robots, record.inspected, record.personal_data) = (notes.robots, notes.inspected, notes.personal_data);
        record.findings.append(notes.findings);
        self.concluded = true;
    }
}

impl Drop for Ended {
    fn drop(&mut self) {
        if !self.concluded {
            let remark = Refusal::new(Reason::Overloaded, "the proxy stopped before this request had been judged");
            Arc::make_mut(&mut self.record).findings.advise(&remark);
        }
        drop(self.audit.finish(&self.record));
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Deref for Query {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl DerefMut for Query {
    fn deref_mut(&mut self) -> &mut Record {
        Arc::make_mut(&mut self.record)
    }
}
