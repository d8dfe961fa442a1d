//! `politegate health`, the container's health check.

use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, KeyUsagePurpose};
use time::OffsetDateTime;

use crate::operations::samples;
use crate::support::{Gate, Home};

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

#[tokio::test]
async fn a_proxy_is_warned_of_its_cas_end_and_is_not_ready_after_it() {
    // It would not start with a CA that has expired, so this one lasts as long as a slow start.
    let expires = OffsetDateTime::now_utc() + Duration::from_secs(15);
    let (home, key, mut params) = (Home::embedded(""), KeyPair::generate().unwrap(), CertificateParams::default());
    (params.is_ca, params.key_usages) = (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
    params.not_after = expires;
    home.write("ca.pem", params.self_signed(&key).unwrap().pem());
    home.write("ca.key", key.serialize_pem());
    let gate = home.serve(&["--certs", "."]).await;

    tokio::time::sleep((expires - OffsetDateTime::now_utc()).try_into().unwrap_or_default()).await;
    tokio::time::sleep(Duration::from_millis(100)).await;
    let (status, shown, _) = gate.home.output(&["health", "--admin", &gate.admin.to_string()]);
    assert!(status == 1 && shown.contains(&format!("the CA expired on {}", expires.date())), "{shown}");
    assert_eq!((gate.admin_get("/readyz").await.status, gate.admin_get("/healthz").await.status), (503, 200));
    let samples = samples(&gate).await;
    assert_eq!((samples["ready"], samples["ca_expiry_time_seconds"]), (0.0, expires.unix_timestamp() as f64));
    assert!(gate.stderr().contains("the CA expires on"), "{}", gate.stderr());
}
