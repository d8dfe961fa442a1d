use super::*;
use crate::policy::identity::{Identity, Parts};
use crate::robots::{File, Rules};

const CHROME: &str =
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36";
const GOOGLEBOT: &str = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)";

fn persona(ours: &str, headers: &[(&'static str, &str)]) -> (String, Vec<Reason>) {
    let headers: HeaderMap = headers.iter().map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap())).collect();
    let persona = Persona::of(&headers, &Identity::new(&Parts { name: ours, ..Parts::default() }).unwrap());
    (persona.token.to_string(), persona.faults.iter().map(|fault| fault.reason).collect())
}

#[test]
fn a_tool_is_known_by_its_own_user_agent() {
    use Reason::{Impersonation, Unidentified};
    for (agent, token, faults) in [
        ("AcmeBot/1.0 (+https://acme.example/bot)", "AcmeBot", &[][..]),
        ("acme-bot (crawl [at] acme.example)", "acme-bot", &[]),
        ("Mozilla/5.0 (compatible; AcmeBot/1.0; crawl@acme.example)", "AcmeBot", &[]),
        (&format!("{CHROME} AcmeBot/2 (+https://acme.example)"), "AcmeBot", &[]),
        (&format!("{CHROME} https://acme.example"), "Mozilla", &[]),
        ("python-requests/2.34.2", "python-requests", &[Unidentified]),
        ("fetch@1.2.3", "fetch", &[Unidentified]),
        (&CHROME.replace("Chrome", "HeadlessChrome"), "HeadlessChrome", &[Unidentified]),
        ("", "*", &[Unidentified]),
        (CHROME, "Mozilla", &[Unidentified, Impersonation]),
        ("Mozilla/4.0 (compatible; MSIE 8.0; Windows NT 6.1)", "Mozilla", &[Unidentified, Impersonation]),
        (GOOGLEBOT, "Googlebot", &[Impersonation]),
        ("Googlebot-Image/1.0", "Googlebot-Image", &[Unidentified, Impersonation]),
    ] {
        assert_eq!(persona("Bot", &[("user-agent", agent)]), (token.to_owned(), faults.to_vec()), "{agent}");
    }
}

#[test]
fn from_identifies_and_a_crawler_may_use_its_own_name() {
    assert_eq!(persona("Bot", &[("user-agent", "curl/8"), ("from", "me@acme.example")]).1, []);
    assert_eq!(persona("Bot", &[("user-agent", CHROME), ("from", "me@acme.example")]).1, [Reason::Impersonation]);
    assert_eq!(persona("Googlebot", &[("user-agent", GOOGLEBOT)]).1, []);
}

fn url(path: &str) -> Target {
    format!("https://a.test{path}").parse().unwrap()
}

fn at(millis: u64) -> Now {
    Now { steady: Duration::from_millis(millis), wall: Duration::from_millis(millis) }
}

/// The evidence against a request that is over at once, where robots.txt asks for `asked` seconds.
fn ask(conduct: &mut Conduct, path: &str, millis: u64, asked: u64) -> Vec<String> {
    let arrival = conduct.arrive(&url(path), &HeaderMap::new(), 0, at(millis));
    conduct.finished();
    let (settings, asked) = (Settings::default(), Asked { crawl_delay: Duration::from_secs(asked), schedule: None });
    let faults = arrival.faults(&settings, &asked).chain(conduct.pressed_on(&arrival));
    faults.map(|fault| fault.evidence).collect()
}

#[test]
fn a_gap_is_held_to_the_longer_of_the_interval_and_the_crawl_delay() {
    let conduct = &mut Conduct::default();
    assert!(ask(conduct, "/", 0, 0).is_empty() && ask(conduct, "/", 800, 0).is_empty());
    assert_eq!(ask(conduct, "/", 1599, 0), ["sent 799ms after the last request; the policy's interval is 1s"]);
    assert_eq!(ask(conduct, "/", 11_299, 10), ["sent 9.7s after the last request; robots.txt asks for 10s"]);
    assert!(ask(conduct, "/", 21_049, 10).is_empty());
}

#[test]
fn reading_the_rules_or_following_a_redirect_needs_no_gap_but_repeating_either_does() {
    let conduct = &mut Conduct::default();
    assert!(["/robots.txt", "/ai.txt", "/old"].iter().all(|path| ask(conduct, path, 0, 5).is_empty()));
    conduct.answered(Some(url("/new")), None, Duration::ZERO);
    assert!(ask(conduct, "/new", 1, 5).is_empty());
    assert_eq!([ask(conduct, "/new", 2, 5).len(), ask(conduct, "/robots.txt", 3, 5).len()], [1, 1]);
}

#[test]
fn requests_that_are_open_together_are_counted() {
    let conduct = &mut Conduct::default();
    for second in 0..2 {
        conduct.arrive(&url("/slow"), &HeaderMap::new(), 0, at(second * 1000));
    }
    assert_eq!(ask(conduct, "/", 2000, 0), ["3 requests were open at once; the policy allows 2"]);
    conduct.finished();
    assert!(ask(conduct, "/", 3000, 0).is_empty());
}

#[test]
fn the_longest_pause_binds_until_it_is_over() {
    let conduct = &mut Conduct::default();
    conduct.answered(None, Some(Duration::from_secs(30)), Duration::ZERO);
    conduct.answered(None, Some(Duration::from_secs(1)), Duration::from_secs(1));
    assert_eq!(ask(conduct, "/", 5000, 0), ["sent 5s after the site had asked for a pause of 30s"]);
    assert!(ask(conduct, "/", 30_000, 0).is_empty());
    conduct.answered(None, Some(Duration::MAX), Duration::from_secs(31));
    assert_eq!(ask(conduct, "/", 99_000, 0).len(), 1);
}

#[test]
fn a_challenge_binds_only_what_is_sent_after_it_and_not_for_ever() {
    let conduct = &mut Conduct::default();
    conduct.challenged("a CAPTCHA", Duration::from_secs(10));
    assert!(ask(conduct, "/", 9000, 0).is_empty());
    assert_eq!(ask(conduct, "/", 12_000, 0), ["sent 2s after the site had challenged the tool (a CAPTCHA)"]);
    assert!(ask(conduct, "/", 910_000, 0).is_empty());
}

#[test]
fn a_browser_may_load_as_many_embedded_urls_without_a_gap_as_the_policy_allows() {
    let (mut conduct, image) = (Conduct::default(), HeaderMap::from_iter([(header::REFERER, "/".parse().unwrap())]));
    conduct.arrive(&url("/"), &HeaderMap::new(), 2, at(0));
    let gaps = [1, 2, 3].map(|millis| conduct.arrive(&url("/image"), &image, 2, at(millis)).gap);
    assert_eq!(gaps, [None, None, Some(Duration::from_millis(3))]);
}

#[test]
fn what_robots_txt_asks_of_a_time_of_day_binds_at_that_time() {
    let rules = Rules::new(&File::read(b"User-agent: *\nVisit-time: 0100-0300\nRequest-rate: 1/1m 0200-0300"), "Bot");
    let (settings, asked) = (Settings::default(), Asked { schedule: rules.schedule().cloned(), ..Asked::default() });
    let reasons = |hour: u64| {
        let mut conduct = Conduct::default();
        let [_, second] =
            [0, 5000].map(|later| conduct.arrive(&url("/"), &HeaderMap::new(), 0, at(hour * 3_600_000 + later)));
        second.faults(&settings, &asked).map(|fault| fault.reason).collect::<Vec<_>>()
    };
    assert_eq!([0, 1, 2].map(reasons), [vec![Reason::OutsideHours], vec![], vec![Reason::Pace]]);
}
