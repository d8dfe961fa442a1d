//! `politegate audit`

use std::ffi::OsString;

use jiff::{SignedDuration, Timestamp};
use uuid::Uuid;

use super::report::Outputs;
use super::tool::Tool;
use super::{Exit, Session};
use crate::audit::read::{Filter, Source};
use crate::launch::quote;
use crate::report::{Gatherer, Run, Subject};
use crate::target::masked;

#[derive(clap::Args)]
pub struct Audit {
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    tool: Tool,
}

impl Audit {
    pub async fn run(self, session: &mut Session) -> anyhow::Result<Exit> {
        let Self { outputs, mut tool } = self;
        outputs.check()?;
        // The label picks out this audit's records. The time only spares the reading of earlier days.
        let label = format!("audit-{:08x}", Uuid::new_v4().as_fields().0);
        let since = Timestamp::now().checked_sub(SignedDuration::from_hours(24)).ok();
        (tool.policy.audit, tool.bypassed, tool.aside) = (Some(label.clone()), Vec::new(), outputs.takes_stdout());

        let (Exit(exit_status), proxy) = tool.with_own_proxy(session).await?;
        tool.was_seen(&proxy.audit.tally());
        proxy.audit.sync()?;

        let run = Run { command: shown(&tool.command), exit_status, isolated: tool.isolate };
        let subject = Subject { run: Some(run), selection: format!("--client {label}"), is_excerpt: false };
        let filter = Filter {
            since,
            events: Gatherer::EVENTS.map(str::to_owned).into(),
            clients: vec![label],
            ..Filter::default()
        };
        outputs.report(Source::Folder(proxy.audit.folder().to_owned()), filter, subject).await
    }
}

/// A report is passed around, so it leaves out what may hold a password: all from the first option on.
fn shown(command: &[OsString]) -> String {
    let words = command.iter().map(|word| word.to_string_lossy());
    let plain = words.take_while(|word| !word.starts_with('-') && (word.contains("://") || !word.contains('=')));
    let mut shown: Vec<_> = plain.map(|word| quote(&masked(&word))).collect();
    shown.extend((shown.len() < command.len()).then(|| "…".to_owned()));
    shown.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_shown_without_its_secrets() {
        for (command, expected) in [
            ("scrapy crawl books", "scrapy crawl books"),
            ("curl -u me:hush https://a.test/", "curl …"),
            ("env KEY=hush ./scrape", "env …"),
            ("fetch https://me:hush@a.test/?token=hush", "fetch 'https://***@a.test/?token=***'"),
        ] {
            assert_eq!(shown(&command.split(' ').map(OsString::from).collect::<Vec<_>>()), expected);
        }
    }
}
