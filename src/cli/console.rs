//! What a person at a terminal sees. All that came from outside goes through [`printable`].

use std::fmt::Display;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use crate::audit::Live;
use crate::audit::events::{Decision, Initiator, Record};
use crate::config::Loaded;
use crate::text::{printable, span};

pub const DIM: Style = Style::new().dimmed();
pub const ALARM: Style = AnsiColor::Red.on_default().bold();
const NOTICE: Style = AnsiColor::Cyan.on_default();

/// A shorter wait is not worth a line of its own.
const NOTICEABLE: Duration = Duration::from_millis(250);

/// Who we are and why we crawl.
pub fn introduction(loaded: &Loaded) -> String {
    let operator =
        loaded.profile.operator.as_ref().map(|operator| format!(", for {}", printable(operator))).unwrap_or_default();
    let payments = loaded.policy.payments.as_ref().map(|payments| {
        let budgets: Vec<_> = payments.budgets.iter().map(ToString::to_string).collect();
        format!("\npayments:  up to {} a page, within {}", payments.max_price, budgets.join(" and "))
    });
    let observing = match loaded.policy.mode.observes() {
        true => "mode:      observe: requests leave unchanged and at once, and only site files are fetched as us\n",
        false => "",
    };
    format!(
        "{observing}identity:  {}{operator}\npurposes:  {} (opt-outs are weighed against these; --purpose sets them){}",
        loaded.policy.identity.user_agent(),
        loaded.policy.purposes,
        payments.unwrap_or_default()
    )
}

/// Prints a line for each query, on a thread of its own so that a slow terminal holds up no request.
pub fn follow(mut live: Receiver<Live>) {
    std::thread::spawn(move || {
        loop {
            let line = match live.blocking_recv() {
                Ok(event) => describe(&event),
                Err(RecvError::Lagged(count)) => {
                    Some(format!("{DIM}({count} lines not shown; the log has them){DIM:#}"))
                }
                Err(RecvError::Closed) => return,
            };
            if let Some(line) = line {
                say!("{DIM}{}{DIM:#} {line}", jiff::ZonedDateTime::now().strftime("%H:%M:%S"));
            }
        }
    });
}

/// `1 file`, `2 files`.
pub fn counted(count: impl Display, thing: &str) -> String {
    match count.to_string().as_str() {
        "1" => format!("1 {thing}"),
        count => format!("{count} {thing}s"),
    }
}

pub fn decision(decision: Decision) -> String {
    let colour = match decision {
        Decision::Allow => AnsiColor::Green,
        Decision::Refuse | Decision::Withhold => AnsiColor::Yellow,
        Decision::Error => AnsiColor::Red,
    };
    let style = colour.on_default().bold();
    format!("{style}{:<8}{style:#}", decision.to_string())
}

fn describe(event: &Live) -> Option<String> {
    match event {
        Live::Holding { wait, .. } if *wait < NOTICEABLE => None,
        Live::Holding { url, wait, why } => Some(format!(
            "{NOTICE}holding {NOTICE:#}     {} {DIM}for {}: {}{DIM:#}",
            printable(url),
            span(*wait),
            printable(why)
        )),
        Live::Finished(record) => Some(finished(record)),
    }
}

fn finished(record: &Record) -> String {
    let status = record.status.map_or("---".to_owned(), |status| status.to_string());
    let detail = match (record.reason, &record.evidence) {
        (Some(reason), evidence) => format!("{reason}: {}", evidence.as_deref().unwrap_or_default()),
        (None, Some(evidence)) => evidence.clone(),
        (None, None) => {
            format!("{} bytes in {}", record.bytes, span(Duration::from_millis(record.duration_ms - record.wait_ms)))
        }
    };
    let own = if record.initiator == Initiator::Proxy { "site file, " } else { "" };
    let recorded: String = record.findings.recorded().map(|finding| format!("; recorded {}", finding.reason)).collect();
    let paid = record.paid.map(|paid| format!("; paid {paid}")).unwrap_or_default();
    let (method, url) = (printable(&record.method), printable(&record.url));
    format!(
        "{} {status} {method} {url} {DIM}{own}{}{recorded}{paid}{DIM:#}",
        decision(record.decision),
        printable(&detail)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config;
    use crate::policy::{Reason, Refusal};

    fn plain(event: &Live) -> Option<String> {
        describe(event).map(|line| anstream::adapter::strip_str(&line).to_string())
    }

    #[test]
    fn a_query_is_one_line_whatever_its_text_holds() {
        let policy = config::load(&Default::default()).unwrap().policy;
        let mut record = Record::new("eu".into(), &policy, "GET", "http://a.test/\u{9b}2J".to_owned());
        (record.initiator, record.status) = (Initiator::Client, Some(403));
        record.refused(&Refusal::new(Reason::RobotsDisallow, "line 2:\n\x1b[1A"));
        let line = plain(&Live::Finished(record.into())).unwrap();
        assert_eq!(line, r"refuse   403 GET http://a.test/\u{9b}2J robots-disallow: line 2:\n\u{1b}[1A");
    }

    #[test]
    fn a_hold_is_shown_with_its_cause_if_it_is_noticeable() {
        let hold =
            |ms| Live::Holding { url: "http://a.test/".into(), wait: Duration::from_millis(ms), why: "pace".into() };
        assert_eq!(plain(&hold(1500)).unwrap(), "holding      http://a.test/ for 1.5s: pace");
        assert_eq!(plain(&hold(10)), None);
    }
}
