//! The `politegate` binary, in a folder of its own.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use serde_json::Value;

use super::redis::{self, Redis};
use super::{Got, Scraper, eventually, pki};

/// Lifts the pace for the test sites, in tests that are about something else.
pub const FAST: &str = "sites: [{match: [a.test, b.test], because: Tests, pace: {interval: 0s, concurrency: 64}}]\n";

/// Sets the pace of `a.test`, as in `paced("interval: 200ms")`.
pub fn paced(keys: &str) -> String {
    format!("sites: [{{match: [a.test], because: Tests, pace: {{{keys}}}}}]\n")
}

/// The keys of a client whose password is `secret`, for a flow mapping.
pub fn client(name: &str) -> String {
    format!("name: {name}, password_sha256: 2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b")
}

/// A policy file and a state directory.
pub struct Home {
    folder: tempfile::TempDir,
    variables: Vec<(String, String)>,
    redis: Option<Redis>,
}

/// A running `politegate serve`. It is killed when dropped.
pub struct Gate {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    process: Process,
    pub home: Home,
}

pub(super) struct Process(pub Child);

impl Home {
    /// With `POLITEGATE_TEST_REDIS` set it gets a Redis of its own, and several threads, so that one set of tests
    /// serves both back ends and both kinds of runtime.
    pub fn new(policy: &str) -> Self {
        match std::env::var_os("POLITEGATE_TEST_REDIS").map(|_| Redis::start(redis::DURABLE)) {
            Some(redis) => {
                let mut home = Self::in_fleet(policy, &redis.url());
                home.set_variable("POLITEGATE_THREADS", "3");
                Self { redis: Some(redis), ..home }
            }
            None => Self::embedded(policy),
        }
    }

    /// For one instance of the fleet at `redis_url`.
    pub fn in_fleet(policy: &str, redis_url: &str) -> Self {
        let mut home = Self::embedded(policy);
        home.set_variable("POLITEGATE_REDIS", redis_url);
        home
    }

    pub fn embedded(policy: &str) -> Self {
        let home = Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new(), redis: None };
        home.write("site-ca.pem", pki::SITE_CA.pem());
        home.set_policy(policy);
        home
    }

    /// Unless `policy` has those keys itself, it gets an identity, and every `.test` name on loopback.
    pub fn set_policy(&self, policy: &str) {
        let defaults = [
            ("identity:", "{name: PoliteBot, version: '1.0', contact: crawl@acme.example}"),
            ("network:", "{resolve: {test: 127.0.0.1}, allow_private: [127.0.0.1], extra_roots: [site-ca.pem]}"),
        ];
        let missing = defaults.iter().filter(|(key, _)| !policy.lines().any(|line| line.starts_with(key)));
        self.write(
            "policy.yaml",
            missing.fold(policy.to_owned(), |text, (key, value)| format!("{text}\n{key} {value}\n")),
        );
    }

    /// For the commands that are started from now on.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.variables.push((name.to_owned(), value.to_owned()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// The binary with this home's policy and state, and none of the caller's proxy settings. `POLITEGATE_BIN` names
    /// another than the one just built.
    pub fn command(&self, args: &[&str]) -> Command {
        let binary = std::env::var_os("POLITEGATE_BIN").unwrap_or(env!("CARGO_BIN_EXE_politegate").into());
        let mut command = Command::new(std::path::absolute(binary).unwrap());
        for (name, _) in std::env::vars_os() {
            let lower = name.to_string_lossy().to_lowercase();
            if lower.ends_with("_proxy") || lower.starts_with("politegate_") {
                command.env_remove(name);
            }
        }
        command.env("POLITEGATE_POLICY", self.path("policy.yaml")).env("POLITEGATE_STATE", self.path("state"));
        command.current_dir(self.folder.path()).envs(self.variables.clone()).stdin(Stdio::null()).args(args);
        command
    }

    /// Runs a command to its end: the exit status, stdout and stderr.
    pub fn output(&self, args: &[&str]) -> (i32, String, String) {
        let output = self.command(args).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap(),
            String::from_utf8(output.stderr).unwrap(),
        )
    }

    #[track_caller]
    pub fn assert_log_verifies(&self) {
        let (status, found, said) = self.output(&["log", "verify"]);
        assert_eq!(status, 0, "{found}{said}");
    }

    pub async fn serve(self, args: &[&str]) -> Gate {
        self.serve_in(&[], args).await
    }

    /// With these variables in its environment.
    pub async fn serve_in(self, variables: &[(&str, &str)], args: &[&str]) -> Gate {
        let mut command = self.command(&["serve"]);
        command.env("POLITEGATE_ADMIN", "127.0.0.1:0").envs(variables.iter().copied());
        command.env("POLITEGATE_LISTEN", "127.0.0.1:0").args(args).stderr(File::create(self.path("stderr")).unwrap());
        let mut process = Process(command.spawn().unwrap());
        let (address, admin) = eventually("the proxy starts", || {
            let said = fs::read_to_string(self.path("stderr")).unwrap();
            assert!(process.0.try_wait().unwrap().is_none(), "the proxy stopped: {said}");
            let port = |what| {
                let (address, _) = said.split_once(what)?.1.split_once(['\n', '"'])?;
                address.parse().ok()
            };
            port("listening on http://").zip(port("admin on http://"))
        })
        .await;
        Gate { address, admin, process, home: self }
    }

    /// The whole lines of a stream, oldest first.
    pub fn log_lines(&self, stream: &str) -> Vec<String> {
        let days = fs::read_dir(self.path("state/audit").join(stream)).into_iter().flatten();
        let mut files: Vec<_> =
            days.flat_map(|day| fs::read_dir(day.unwrap().path()).unwrap()).map(|file| file.unwrap().path()).collect();
        files.sort();
        files.dedup_by(|compressed, plain| compressed.with_extension("") == *plain);
        let texts: Vec<_> = files
            .iter()
            .filter_map(|path| match path.extension()?.to_str()? {
                "gz" => Some(std::io::read_to_string(flate2::read::GzDecoder::new(File::open(path).unwrap())).unwrap()),
                // It may have been compressed since it was listed.
                _ => fs::read_to_string(path).ok(),
            })
            .collect();
        texts
            .iter()
            .flat_map(|text| text.split_inclusive('\n'))
            .filter_map(|line| Some(line.strip_suffix('\n')?.to_owned()))
            .collect()
    }

    pub fn events(&self, stream: &str, event: &str) -> Vec<Value> {
        let lines = self.log_lines(stream).into_iter().map(|line| serde_json::from_str::<Value>(&line).unwrap());
        lines.filter(|line| line["event"] == event).collect()
    }
}

impl Gate {
    pub async fn start(policy: &str) -> Self {
        Home::new(policy).serve(&[]).await
    }

    pub fn scraper(&self) -> Scraper {
        Scraper::new(self.address, fs::read_to_string(self.home.path("state/certs/ca.pem")).unwrap())
    }

    pub async fn get(&self, url: &str) -> Got {
        self.scraper().get(url).await
    }

    /// Asks the admin port.
    pub async fn admin_get(&self, path: &str) -> Got {
        Scraper::new(self.admin, String::new()).direct("GET", "localhost", path).await
    }

    /// Zero for a series that is not there.
    pub async fn metric(&self, name: &str) -> f64 {
        let (text, name) = (self.admin_get("/metrics").await.text(), format!("politegate_{name} "));
        text.lines().find_map(|line| line.strip_prefix(&name)).map_or(0.0, |value| value.parse().unwrap())
    }

    pub async fn metric_reaches(&self, name: &str, value: usize) {
        for _ in 0..1200 {
            if self.metric(name).await == value as f64 {
                return;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        assert_eq!(self.metric(name).await, value as f64, "{name}");
    }

    /// The one `query` record that a response names.
    pub async fn record(&self, got: &Got) -> Value {
        let id = got.header("politegate-id").expect("every response has an id");
        self.query_where(|record| record["id"] == id).await
    }

    pub async fn query_where(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        let matching = || self.home.events("queries", "query").into_iter().filter(&wanted).collect::<Vec<_>>();
        let mut found = eventually("the query is logged", || Some(matching()).filter(|found| !found.is_empty())).await;
        assert_eq!(found.len(), 1, "{found:?}");
        found.remove(0)
    }

    /// Changes the policy file, and waits until the proxy has taken it or turned it down.
    pub async fn reload(&self, policy: &str) {
        self.after_reload(|| self.home.set_policy(policy)).await;
    }

    pub async fn after_reload(&self, cause: impl FnOnce()) {
        let reloads = || self.stderr().matches(" reloaded").count();
        let before = reloads();
        cause();
        eventually("the policy is read again", || (reloads() > before).then_some(())).await;
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.home.path("stderr")).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    /// A figure such as `VmHWM` from Linux's account of the process, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>().unwrap() / 1024.0
    }

    pub fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.process.0), signal).unwrap();
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually("the proxy exits", || self.process.0.try_wait().unwrap()).await
    }

    /// `kill -9`.
    pub fn kill(self) -> Home {
        self.home
    }

    pub async fn crash_and_restart(self) -> Self {
        self.kill().serve(&[]).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
