//! Chaining through a real Squid that asks for a password.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command};

use crate::crawl::succeed;
use crate::support::{FAST, Gate, Home, Protocol, Site, eventually, port};

const PASSWORD: &str = "c0rrect h:rse/@";

struct Squid {
    address: SocketAddr,
    process: Child,
    folder: tempfile::TempDir,
}

impl Squid {
    /// It finds the test sites by name, and denies `b.test`. `more` is added to its configuration.
    async fn start(address: SocketAddr, more: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Started by root, Squid goes on as another user.
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let (at, write) =
            (folder.path().display(), |name, text: &str| fs::write(folder.path().join(name), text).unwrap());
        let hash = succeed(Command::new("openssl").args(["passwd", "-apr1", PASSWORD])).stdout;
        write("passwords", &format!("crawler:{hash}"));
        write("hosts", "127.0.0.1 a.test b.test x.a.test\n");
        let settings = format!(
            "http_port {address}
            auth_param basic program /usr/lib/squid/basic_ncsa_auth {at}/passwords
            acl known proxy_auth REQUIRED
            acl denied dstdomain -n b.test
            http_access deny !known
            http_access deny denied
            http_access allow all
            hosts_file {at}/hosts
            dns_nameservers 127.0.0.1
            visible_hostname squid.test
            logformat short %un %rm %ru
            access_log stdio:{at}/access.log short
            cache_log {at}/cache.log
            cache deny all
            pid_filename none
            pinger_enable off
            shutdown_lifetime 0 seconds
            {more}\n"
        );
        write("squid.conf", &settings);
        // The name keeps its shared memory apart from that of any other Squid.
        let process = Command::new("/usr/sbin/squid")
            .args(["-N", "-n", &format!("test{}", address.port()), "-f", &format!("{at}/squid.conf")])
            .stderr(File::create(folder.path().join("stderr")).unwrap())
            .spawn();
        let mut squid = Self { address, process: process.unwrap(), folder };
        eventually("Squid starts", || {
            assert!(squid.process.try_wait().unwrap().is_none(), "{}{}", squid.read("stderr"), squid.read("cache.log"));
            TcpStream::connect(address).ok()
        })
        .await;
        squid
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }
}

impl Drop for Squid {
    fn drop(&mut self) {
        // Unlike a kill, this lets it remove its shared memory.
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.process), rustix::process::Signal::INT)
            .ok();
        self.process.wait().ok();
    }
}

fn free_address() -> SocketAddr {
    ([127, 0, 0, 1], port::free()).into()
}

async fn gate_behind(squid: SocketAddr, password: &str) -> Gate {
    let via = format!("{{url: 'http://crawler@{squid}', password_env: EGRESS, dns: parent}}");
    let home = Home::new(&format!("{FAST}network: {{extra_roots: [site-ca.pem], via: {via}}}"));
    home.serve_in(&[("EGRESS", password)], &["--passthrough", "x.a.test"]).await
}

#[tokio::test]
#[ignore = "needs Squid and OpenSSL"]
async fn squid_carries_every_kind_of_request_once_it_has_the_password() {
    let squid = Squid::start(free_address(), "").await;
    let gate = gate_behind(squid.address, PASSWORD).await;
    let sites = [Protocol::Http, Protocol::Https, Protocol::Http2]
        .map(|protocol| Site::start(protocol).robots("User-agent: *\nDisallow: /no"));
    for site in &sites {
        assert_eq!(gate.get(&site.url("/page")).await.text(), "page /page");
        assert_eq!(gate.scraper().send("POST", &site.url("/search"), "q=1").await.status, 200);
        assert_eq!(gate.get(&site.url("/no")).await.outcome(), (403, "robots-disallow"));
        assert_eq!(site.page_targets(), ["/page", "/search"]);
        assert_eq!(site.pages()[1].body, b"q=1");
        for seen in site.seen() {
            assert_eq!((seen.header("from"), seen.header("proxy-authorization")), (Some("crawl@acme.example"), None));
        }
    }
    assert_eq!(gate.scraper().trusting_sites().get(&sites[1].url_on("x.a.test", "/")).await.text(), "page /");

    // Squid logs a tunnel when it closes.
    drop(gate);
    let [http, https, http2] = &sites;
    for line in [
        format!("crawler GET {}", http.url("/robots.txt")),
        format!("crawler GET {}", http.url("/page")),
        format!("crawler CONNECT a.test:{}", https.port),
        format!("crawler CONNECT a.test:{}", http2.port),
        format!("crawler CONNECT x.a.test:{}", https.port),
    ] {
        eventually(&line, || squid.read("access.log").contains(&line).then_some(())).await;
    }
}

#[tokio::test]
#[ignore = "needs Squid and OpenSSL"]
async fn squids_refusals_are_reported_as_its_own() {
    let squid = Squid::start(free_address(), "").await;
    for (password, host, words) in
        [("wrong", "a.test", "did not accept the user name"), (PASSWORD, "b.test", "answered 403 (ERR_ACCESS_DENIED)")]
    {
        let gate = gate_behind(squid.address, password).await;
        for site in [Site::http(), Site::https()] {
            let got = gate.get(&site.url_on(host, "/")).await;
            assert_eq!((got.outcome(), site.connections()), ((502, "connect"), 0));
            assert!(got.text().contains(words), "{}", got.text());
        }
    }
}

#[tokio::test]
#[ignore = "needs Squid and OpenSSL"]
async fn a_squid_that_removes_via_and_leads_back_to_us_is_a_loop() {
    let address = free_address();
    let gate = gate_behind(address, PASSWORD).await;
    let back = format!(
        "cache_peer 127.0.0.1 parent {} 0 no-query no-digest no-netdb-exchange
        never_direct allow all
        request_header_access Via deny all",
        gate.address.port()
    );
    let _squid = Squid::start(address, &back).await;
    for site in [Site::http(), Site::https()] {
        assert_eq!((gate.get(&site.url("/")).await.outcome(), site.connections()), ((502, "loop"), 0));
    }
}
