//! Finds out when a parent proxy leads back to us, however many proxies lie between.
//!
//! What goes to a parent carries our mark in `CDN-Loop` (RFC 8586). `Via` would not do: proxies are often set
//! to remove it. A Politegate further on cannot just pass the header along, since what comes back may be its
//! own request for robots.txt. But the way out depends on the host alone, so it passes on the marks of all
//! that is open for that host.

use std::collections::HashMap;
use std::sync::Arc;

use hashlink::LruCache;
use http::header::HeaderName;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use crate::policy::{Reason, Refusal, headers};
use crate::target::Host;
use crate::text::sha256;

const CDN_LOOP: HeaderName = HeaderName::from_static("cdn-loop");
const PREFIX: &str = "politegate-";
const DIGITS: usize = 16;
const MOST_MARKS: usize = 32;
const MOST_LOOPED_HOSTS: usize = 1024;

type Marks = Arc<Vec<String>>;

pub struct Loops {
    secret: Uuid,
    /// What the open requests and tunnels came with, oldest first.
    open: Mutex<HashMap<Host, Vec<Marks>>>,
    /// When a request for a host last came back.
    returned: Mutex<LruCache<Host, Instant>>,
}

/// The marks that a request or a tunnel came with. They are passed on until this is dropped.
pub struct Trail {
    loops: Arc<Loops>,
    host: Host,
    marks: Marks,
}

impl Loops {
    pub fn new() -> Arc<Self> {
        let returned = Mutex::new(LruCache::new(MOST_LOOPED_HOSTS));
        Arc::new(Self { secret: Uuid::new_v4(), open: Mutex::default(), returned })
    }

    /// Refuses what has been here before.
    pub fn enter(self: &Arc<Self>, host: &Host, headers: &HeaderMap) -> Result<Option<Trail>, Refusal> {
        let is_mark = |item: &&str| item.strip_prefix(PREFIX).is_some_and(|digits| digits.len() == DIGITS);
        let marks: Vec<_> = headers::list(headers, CDN_LOOP).filter(is_mark).collect();
        if marks.is_empty() {
            return Ok(None);
        }
        if marks.contains(&self.mark(host).as_str()) {
            self.returned.lock().insert(host.clone(), Instant::now());
            return Err(came_back(host));
        }
        let marks = Marks::new(marks.into_iter().take(MOST_MARKS).map(str::to_owned).collect());
        self.open.lock().entry(host.clone()).or_default().push(marks.clone());
        Ok(Some(Trail { loops: self.clone(), host: host.clone(), marks }))
    }

    /// Marks a request to a parent proxy.
    pub fn sign(&self, host: &Host, headers: &mut HeaderMap) {
        let mut marks = vec![self.mark(host)];
        for mark in self.open.lock().get(host).into_iter().flatten().rev().flat_map(|marks| marks.iter()) {
            if marks.len() < MOST_MARKS && !marks.contains(mark) {
                marks.push(mark.clone());
            }
        }
        if let Ok(marks) = HeaderValue::try_from(marks.join(", ")) {
            headers.append(CDN_LOOP, marks);
        }
    }

    /// The proxies between report our refusal as some error of their own. This gives the real cause.
    pub fn check(&self, host: &Host, since: Instant) -> Result<(), Refusal> {
        if self.returned.lock().peek(host).is_some_and(|at| *at >= since) { Err(came_back(host)) } else { Ok(()) }
    }

    /// A site may see its mark, so each has another.
    fn mark(&self, host: &Host) -> String {
        format!("{PREFIX}{}", &sha256(format!("{} {host}", self.secret).as_bytes())[..DIGITS])
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        let mut open = self.loops.open.lock();
        let Some(all) = open.get_mut(&self.host) else { return };
        all.retain(|marks| !Arc::ptr_eq(marks, &self.marks));
        if all.is_empty() {
            open.remove(&self.host);
        }
    }
}

fn came_back(host: &Host) -> Refusal {
    let evidence = format!("the request for {host} came back to this proxy by way of its parent");
    Refusal::new(Reason::Loop, evidence).setting("network.via")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_passed_on_for_its_host_while_its_request_is_open() {
        let (first, second) = (Loops::new(), Loops::new());
        let [host, other]: [Host; 2] = ["a.test", "b.test"].map(|host| host.parse().unwrap());
        let signed = |by: &Loops, host| {
            let mut headers = HeaderMap::new();
            by.sign(host, &mut headers);
            headers
        };
        let trail = second.enter(&host, &signed(&first, &host)).unwrap();
        assert_eq!(first.enter(&host, &signed(&second, &host)).err().unwrap().reason, Reason::Loop);
        assert!(first.enter(&other, &signed(&second, &other)).is_ok());

        drop(trail);
        assert!(first.enter(&host, &signed(&second, &host)).is_ok());
        assert!(first.open.lock().is_empty() && second.open.lock().is_empty());
    }
}
