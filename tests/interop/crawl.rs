//! The site that every client crawls, and what it must have seen afterwards.

use std::process::Command;

use crate::support::{Home, Reply, Site, assert_spaced, paced};

const INTERVAL: u64 = 200;

/// What the scripts in `clients/` print for the front page's links, sorted.
pub const STATUSES: [&str; 4] = ["200 /a", "200 /b", "200 /c", "403 /private/d"];
pub const LINKS: [&str; 4] = ["/a", "/b", "/private/d", "/c"];

pub struct Crawl {
    pub site: Site,
    pub home: Home,
}

/// What a command that succeeded has printed.
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

impl Crawl {
    pub fn new() -> Self {
        Self::of(Site::https())
    }

    pub fn of(site: Site) -> Self {
        let links = LINKS.map(|link| format!("<a href=\"{link}\">link</a>")).concat();
        let site = site.robots("User-agent: *\nDisallow: /private/\n").with("/", Reply::html(&links));
        Self {
            site,
            home: Home::new(&paced(&format!("interval: {INTERVAL}ms")).replace("a.test", "a.test, localhost")),
        }
    }

    /// `politegate run -- CLIENT…`, ended if it hangs.
    pub fn command(&self, client: &[&str]) -> Command {
        self.home.command(&[&["run", "--", "timeout", "90"], client].concat())
    }

    /// Lets a client that prints each link's status crawl from the front page of `host`.
    #[track_caller]
    pub fn check(&self, host: &str, client: &[&str]) {
        let printed = succeed(self.command(client).arg(self.site.url_on(host, "/")));
        assert_eq!(sorted(&printed.stdout), STATUSES, "{}", printed.stderr);
        self.assert_polite(&["/", "/a", "/b", "/c"]);
    }

    /// The site saw these pages and no others, all identified and paced.
    #[track_caller]
    pub fn assert_polite(&self, expected: &[&str]) {
        let mut pages = self.site.page_targets();
        pages.retain(|page| page != "/favicon.ico");
        pages.sort();
        assert_eq!(pages, expected);

        let seen = self.site.seen();
        assert_spaced(&seen, INTERVAL);
        for request in &seen {
            assert_eq!(request.header("user-agent"), Some("PoliteBot/1.0 (crawl@acme.example)"), "{request:?}");
            assert_eq!(request.header("from"), Some("crawl@acme.example"), "{request:?}");
            assert_eq!(request.header("sec-ch-ua"), None, "{request:?}");
        }
    }
}

/// The path of a script in `clients/`.
pub fn script(name: &str) -> String {
    format!("{}/tests/interop/clients/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Printed {
    exits(0, command)
}

#[track_caller]
pub fn exits(status: i32, command: &mut Command) -> Printed {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert_eq!(output.status.code(), Some(status), "{:?}\n{stdout}\n{stderr}", command.get_args());
    Printed { stdout, stderr }
}

pub fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}
