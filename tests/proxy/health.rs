//! `politegate health`, the container's health check.

use crate::support::Gate;

#[tokio::test]
async fn it_succeeds_only_while_the_proxy_is_ready() {
    let gate = Gate::start("").await;
    let admin = format!("0.0.0.0:{}", gate.admin.port());
    assert_eq!(gate.home.output(&["health", "--admin", &admin]), (0, "ok\n".to_owned(), String::new()));
    assert_eq!(gate.home.output(&["health", "--admin", &gate.address.to_string()]).0, 1);

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (status, shown, _) = gate.home.output(&["health", "--admin", &silent.local_addr().unwrap().to_string()]);
    assert!(status == 1 && shown.starts_with("no answer from"), "{shown}");
}
