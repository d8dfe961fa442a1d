//! `ca.pem` and `ca.key`: made on first start, or the user's own, and checked either way.

use std::fs;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use time::{Duration, OffsetDateTime};
use x509_parser::extensions::ParsedExtension;

use super::{BACKDATING, random_serial};
use crate::disk;

const LIFETIME: Duration = Duration::days(3650);

pub struct Signer {
    pub issuer: Issuer<'static, KeyPair>,
    /// The CA's name, in DER as its certificate has it.
    pub subject: Vec<u8>,
    /// The CA's certificate, then any that it was issued under.
    pub chain: Vec<CertificateDer<'static>>,
    pub expires: OffsetDateTime,
}

pub fn load_or_create(folder: &Path, now: OffsetDateTime) -> anyhow::Result<Signer> {
    let (cert_path, key_path) = (folder.join("ca.pem"), folder.join("ca.key"));
    match (cert_path.exists(), key_path.exists()) {
        (false, false) => create(folder, now).context("one cannot be made")?,
        (true, false) => bail!("there is a ca.pem but no ca.key; add its key, or remove it to have a new CA made"),
        (false, true) => {
            bail!("there is a ca.key but no ca.pem; add its certificate, or remove it to have a new CA made")
        }
        (true, true) => {}
    }
    let pem = fs::read(cert_path).context("ca.pem cannot be read")?;
    let key = fs::read(key_path).context("ca.key cannot be read")?;
    check(&pem, &key, now)
}

fn create(folder: &Path, now: OffsetDateTime) -> anyhow::Result<()> {
    let (key, serial) = (super::new_key()?, random_serial());
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    // Two installations must not share a name, or a client that trusts both mixes them up.
    params
        .distinguished_name
        .push(DnType::CommonName, format!("Politegate CA {}", hex::encode(&serial.as_ref()[12..])));
    params.serial_number = Some(serial);
    (params.not_before, params.not_after) = (now - BACKDATING, now + LIFETIME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let certificate = params.self_signed(&key)?;
    disk::write_whole(&folder.join("ca.key"), key.serialize_pem().as_bytes(), disk::PRIVATE)?;
    Ok(disk::write_whole(&folder.join("ca.pem"), certificate.pem().as_bytes(), disk::PUBLIC)?)
}

/// Refuses now what strict clients would refuse later, with less to say about why.
fn check(pem: &[u8], key: &[u8], now: OffsetDateTime) -> anyhow::Result<Signer> {
    let [pem, key] = [pem, key].map(|bytes| encoding_rs::UTF_8.decode(bytes).0);
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().context("ca.pem is damaged")?;
    let der = chain.first().context("ca.pem holds no PEM certificate")?;
    let (_, certificate) = x509_parser::parse_x509_certificate(der).context("ca.pem is damaged")?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok().and_then(|der| KeyPair::try_from(&der).ok());
    let key = key.ok_or_else(|| anyhow!("ca.key is not an RSA, ECDSA or Ed25519 key in PEM, without a passphrase"))?;

    let is_ca =
        certificate.basic_constraints()?.is_some_and(|constraints| constraints.critical && constraints.value.ca);
    ensure!(is_ca, "ca.pem is not a CA certificate: it needs basicConstraints = critical, CA:TRUE");
    let signs = certificate.key_usage()?.is_some_and(|usage| usage.value.key_cert_sign());
    ensure!(signs, "ca.pem may not sign certificates: it needs keyUsage = keyCertSign");
    let is_key_id = |parsed: &ParsedExtension| matches!(parsed, ParsedExtension::SubjectKeyIdentifier(_));
    let has_key_id = certificate.extensions().iter().any(|extension| is_key_id(extension.parsed_extension()));
    ensure!(has_key_id, "strict clients would refuse ca.pem: it needs subjectKeyIdentifier = hash");
    let (starts, expires) =
        (certificate.validity().not_before.to_datetime(), certificate.validity().not_after.to_datetime());
    ensure!(
        now < expires,
        "ca.pem expired on {}; replace it, or remove both files to have a new CA made",
        expires.date()
    );
    ensure!(starts <= now, "ca.pem is not valid until {}; is the clock right?", starts.date());
    ensure!(
        *certificate.public_key().subject_public_key.data == *key.public_key_raw(),
        "ca.key is not the key of ca.pem"
    );

    let issuer = Issuer::from_ca_cert_der(der, key).context("ca.pem cannot be used to issue certificates")?;
    let subject = certificate.subject().as_raw().to_vec();
    Ok(Signer { issuer, subject, chain, expires })
}
