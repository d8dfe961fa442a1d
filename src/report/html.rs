//! A report as one page that loads nothing and runs nothing. maud escapes all that is put into it.

use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::chart;
use super::practice::{Kind, Practice};
use super::words::{HOST_COLUMNS, counted, second};
use super::{Finding, Host, Report, Section, Verdict};

const MOST_HOSTS: usize = 200;
const MOST_USER_AGENTS: usize = 10;

impl Report {
    pub fn html(&self) -> String {
        let about = self.subject.run.as_ref().map_or(&self.subject.selection, |run| &run.command);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { "Audit report" @if !about.is_empty() { ": " (about) } }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    (self.overview())
                    @if self.totals.requests > 0 {
                        section #findings {
                            h2 { "Findings" }
                            @for (number, section) in (1..).zip(&self.sections) { (self.practice(number, section)) }
                        }
                        (self.traffic())
                    }
                    (self.provenance())
                }
            }
        };
        page.into_string()
    }

    fn overview(&self) -> Markup {
        html! {
            header {
                p.muted { "Politegate · " (second(self.generated)) " UTC" }
                h1 { "Web collection audit" }
                p.verdict.(tone(self.verdict)) { strong { (self.verdict.label()) } span { (self.headline()) } }
                dl.facts {
                    @for (label, value) in self.facts() {
                        dt { (label) }
                        dd { @if matches!(label, "Command" | "Records") { code { (value) } } @else { (value) } }
                    }
                }
            }
            @if self.totals.requests > 0 {
                table.summary {
                    thead { tr { th { "Practice" } th { "Verdict" } th { "Result" } } }
                    tbody {
                        @for (number, section) in (1..).zip(&self.sections) {
                            tr {
                                th scope="row" { a href={ "#practice-" (number) } { (number) ". " (section.practice.title()) } }
                                td { (badge(section.verdict)) }
                                td {
                                    (section.tally())
                                    @for found in section.findings.iter().filter(|found| found.kind == Kind::Violation) {
                                        small { (found.description) }
                                    }
                                }
                            }
                        }
                    }
                }
            }
            section.limits {
                h2 { "Limits of this report" }
                ul { @for limit in &self.limits { li { (limit) } } }
            }
        }
    }

    fn practice(&self, number: u8, section: &Section) -> Markup {
        html! {
            section.practice id={ "practice-" (number) } {
                div.opening {
                    h3 { (number) ". " (section.practice.title()) (badge(section.verdict)) }
                    p.muted { (section.practice.expects()) }
                    p { (section.summary) }
                }
                @if section.practice == Practice::Identification {
                    ul.agents {
                        @for agent in self.user_agents.iter().take(MOST_USER_AGENTS) {
                            li { code { (agent.name()) } " " span.muted { (counted(agent.requests, "request")) } }
                        }
                    }
                }
                @for found in &section.findings { (finding(found)) }
            }
        }
    }

    fn traffic(&self) -> Markup {
        let (shown, others) = self.hosts.split_at(self.hosts.len().min(MOST_HOSTS));
        html! {
            section #hosts {
                div.opening {
                    h2 { "What each host saw" }
                    p.muted {
                        "Hosts with the most violations come first. Gaps run from one page to the next, for all clients \
                         together. They include redirects that were followed at once, which are not violations."
                    }
                }
                @for each in shown { (host(each)) }
                @if !others.is_empty() {
                    p { "Not shown: " (counted(others.len() as u64, "other host")) ". The JSON report has their figures." }
                }
            }
        }
    }

    fn provenance(&self) -> Markup {
        html! {
            footer {
                h2 { "Checking this report" }
                p {
                    "It was made from the audit log by Politegate " (env!("CARGO_PKG_VERSION")) ". "
                    code { "politegate log search --json --id ID" } " shows the whole record of any request named here, and "
                    code { "politegate log verify" } " shows whether the log is as it was written. All times are UTC."
                }
                @if !self.policies.is_empty() {
                    p { "The log keeps the text of each policy that was in force, under its SHA-256:" }
                    ul { @for hash in &self.policies { li { code { (hash) } } } }
                }
            }
        }
    }
}

fn finding(found: &Finding) -> Markup {
    let tone = match found.kind {
        Kind::Violation => "fail",
        Kind::NotJudged => "unsure",
        Kind::Stopped | Kind::Note => "plain",
    };
    html! {
        div.finding.(tone) {
            h4 { span.kind { (found.kind.label()) } " " (found.description) }
            p.muted {
                (counted(found.requests, "request")) " · " code { (found.reason) }
                @if found.requests > found.examples.len() as u64 { " · " (HumanCount(found.examples.len() as u64)) " shown" }
            }
            ol.examples {
                @for example in &found.examples {
                    li {
                        // Not a link: a click would be one more request to the site.
                        code.url { (example.method) " " (example.url) }
                        span { (example.evidence) }
                        @if let Some(because) = &example.because { span { "The policy's grounds: " (because) } }
                        small { (example.time.strftime("%F %T%.3f")) " · id " code.id { (example.id) } }
                    }
                }
            }
        }
    }
}

fn host(host: &Host) -> Markup {
    html! {
        article.host {
            h3 { @if host.host.is_empty() { "(no valid host)" } @else { (host.host) } }
            dl.figures {
                @for (label, value) in HOST_COLUMNS.iter().zip(host.cells()) {
                    div.fail[*label == "Violations" && host.violations > 0] { dt { (label) } dd { (value) } }
                }
            }
            (chart(host))
        }
    }
}

fn badge(verdict: Verdict) -> Markup {
    html! { span.badge.(tone(verdict)) { (verdict.label()) } }
}

fn tone(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "pass",
        Verdict::Incomplete => "unsure",
        Verdict::NothingSeen | Verdict::Fail => "fail",
    }
}
