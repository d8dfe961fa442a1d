//! The certificates a client should trust, in each form that clients read.

use std::collections::HashSet;

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::pem_text;

/// The format demands a password, though the store holds nothing secret. This is Java's customary one.
pub const JAVA_PASSWORD: &str = "changeit";

/// Our CA, followed by the roots that the user already trusts.
pub struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    /// The CA's public key hash, as Chromium's `--ignore-certificate-errors-spki-list` takes it.
    pub key_hash: String,
}

impl Trust {
    pub fn new(ca_pem: &str, roots: Vec<CertificateDer<'static>>) -> anyhow::Result<Self> {
        let mut certificates: Vec<_> = CertificateDer::pem_slice_iter(ca_pem.as_bytes())
            .collect::<Result<_, _>>()
            .context("the proxy's CA certificate is not valid PEM")?;
        let ca = certificates.first().context("the proxy's CA file holds no certificate")?;
        let (_, ca) = x509_parser::parse_x509_certificate(ca).context("the proxy's CA certificate is damaged")?;
        let key_hash = BASE64_STANDARD.encode(digest(&SHA256, ca.public_key().raw));

        certificates.extend(roots);
        let mut seen = HashSet::new();
        certificates.retain(|certificate| seen.insert(certificate.to_vec()));
        Ok(Self { certificates, key_hash })
    }

    pub fn pem_bundle(&self) -> String {
        pem_text::certificates(&self.certificates)
    }

    /// A PKCS#12 trust store. Stretching a public password would only slow every start.
    pub fn java_store(&self) -> anyhow::Result<Vec<u8>> {
        let mut store = KeyStore::new();
        for (index, certificate) in self.certificates.iter().flat_map(|der| Certificate::from_der(der)).enumerate() {
            store.add_entry(&format!("root-{index}"), KeyStoreEntry::Certificate(certificate));
        }
        let writer = store.writer(JAVA_PASSWORD).encryption_iterations(1).mac_iterations(1);
        writer.write().context("cannot make a trust store for Java")
    }
}

#[cfg(test)]
pub mod tests {
    use p12_keystore::Pkcs12ImportPolicy;

    use super::*;

    pub fn ca() -> String {
        rcgen::generate_simple_self_signed(["ca.test".into()]).unwrap().cert.pem()
    }

    #[test]
    fn each_certificate_is_trusted_once_with_ours_first() {
        let (ours, other) = (ca(), ca());
        let roots = [&other, &ours, &other].map(|pem| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap());
        let trust = Trust::new(&ours, roots.into()).unwrap();
        assert_eq!(trust.pem_bundle(), ours + &other);
        let store = KeyStore::from_pkcs12(&trust.java_store().unwrap(), JAVA_PASSWORD, Pkcs12ImportPolicy::Strict);
        assert_eq!(store.unwrap().entries_len(), 2);
    }

    #[test]
    fn a_file_without_a_certificate_is_refused() {
        let error = Trust::new("<html>", Vec::new()).err().unwrap();
        assert_eq!(error.to_string(), "the proxy's CA file holds no certificate");
    }
}
