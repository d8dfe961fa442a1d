//! Holds the log, request for request, to what the sites saw and sent and what the scrapers got.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;

use crate::script::{self, Page};
use crate::support::{Home, Site};
use crate::traffic::{Asked, Manner};

/// A `send` or a `query`.
#[derive(Debug, Deserialize)]
struct Line {
    event: String,
    id: String,
    method: String,
    url: String,
    initiator: Option<String>,
    reason: Option<String>,
    status: Option<u16>,
    origin_status: Option<u16>,
    bytes: Option<usize>,
    complete: Option<bool>,
}

/// All that is known of one URL. Only a site file's is asked for by more than one request.
#[derive(Debug, Default)]
struct Story {
    seen: usize,
    sends: Vec<String>,
    queries: Vec<Line>,
}

/// Prints the counts, and returns what does not agree.
pub fn reckon(home: &Home, sites: &[Site; 3], asked: &[Asked]) -> Vec<String> {
    let mut stories = HashMap::<String, Story>::new();
    for line in home.log_lines("queries").iter().map(|line| serde_json::from_str::<Line>(line).unwrap()) {
        let story = stories.entry(line.url.clone()).or_default();
        if line.event == "send" { story.sends.push(line.id) } else { story.queries.push(line) }
    }
    for (site, seen) in sites.iter().flat_map(|site| site.seen().into_iter().map(move |seen| (site, seen))) {
        stories.entry(site.url_on(&seen.host, &seen.target)).or_default().seen += 1;
    }

    let (pages, mut problems, mut ends) = (script::pages(), Vec::new(), BTreeMap::<_, usize>::new());
    for (url, story) in &stories {
        let page = pages.iter().find(|page| url.contains(&format!("{}?", page.path)));
        problems.extend(story.fault(page).map(|fault| format!("{url}: {fault}: {story:?}")));
        for query in story.queries.iter().filter(|query| query.initiator.as_deref() == Some("client")) {
            *ends.entry(query.reason.as_deref().unwrap_or("complete")).or_default() += 1;
        }
    }
    let mut unheard = 0;
    for Asked { url, manner, got } in asked {
        let query = stories.get(url).and_then(|story| story.queries.first());
        let agrees = match (got, query) {
            (Some(got), Some(query)) => {
                let is_relayed = query.origin_status == query.status;
                (&query.id, query.status) == (&got.id, Some(got.status))
                    && (!is_relayed || query.complete == Some(got.whole))
                    && (!is_relayed || !got.whole || query.bytes == Some(got.length))
            }
            (Some(_), None) => false,
            // A kept connection may be closed for being idle just as it is used.
            (None, None) if *manner == Manner::Shared => {
                unheard += 1;
                unheard <= 1 + asked.len() / 1000
            }
            (None, _) => !matches!(manner, Manner::Http1 | Manner::Http2 | Manner::Shared),
        };
        let got = got.as_ref().map(|got| (got.status, got.length, got.whole));
        problems.extend((!agrees).then(|| format!("{url}: {manner:?} got {got:?}, but the log has {query:?}")));
    }

    let (seen, sends) = stories.values().fold((0, 0), |sum, story| (sum.0 + story.seen, sum.1 + story.sends.len()));
    println!(
        "the sites saw {seen} requests; the log has {sends} sends, of which {} were broken off",
        sends - seen.min(sends)
    );
    println!("{}", ends.iter().map(|(end, count)| format!("{count} {end}")).collect::<Vec<_>>().join(", "));
    if ends.get("complete").is_none_or(|complete| *complete < asked.len() / 2) {
        problems.push("fewer than half of the requests were served".to_owned());
    }
    problems
}

impl Story {
    /// `page` is absent for a site file or a tunnel.
    fn fault(&self, page: Option<&Page>) -> Option<&'static str> {
        let answered = |id: &str| self.queries.iter().any(|query| query.id == id && query.origin_status.is_some());
        let answers = self.queries.iter().filter(|query| query.origin_status.is_some()).count();
        // A send comes first, so its request may not have arrived, if it got no answer or was tried again.
        let unanswered = self.sends.iter().filter(|id| !answered(id)).count();
        let faults = [
            (self.seen > self.sends.len(), "the site saw a request that has no send"),
            (self.seen < answers, "an answer is logged to a request that the site did not see"),
            (self.sends.len() - unanswered > 2 * answers, "it was sent more than twice"),
            (self.sends.iter().any(|id| self.queries.iter().all(|query| query.id != *id)), "a send has no query"),
        ];
        let Some(page) = page else { return first(faults) };
        let [query] = &self.queries[..] else { return Some("there is not exactly one query") };
        let is_complete = query.complete == Some(true) && query.origin_status.is_some();
        let is_timely = !matches!(query.reason.as_deref(), Some("abandoned" | "timeout"));
        first(faults).or(first([
            (page.path == "/private" && !self.sends.is_empty(), "robots.txt forbids it"),
            (
                query.method == "GET" && query.origin_status.is_some_and(|status| Some(status) != page.status),
                "the site sent another status",
            ),
            (is_complete && query.bytes != page.whole, "it is logged as complete, and is not"),
            (
                !is_complete && query.origin_status.is_some() && page.whole.is_some() && is_timely,
                "a sound page was not passed on",
            ),
        ]))
    }
}

fn first<const N: usize>(faults: [(bool, &'static str); N]) -> Option<&'static str> {
    faults.into_iter().find_map(|(is_there, fault)| is_there.then_some(fault))
}
