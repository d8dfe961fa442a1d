//! Signs a leaf under the CA's exact name.

use anyhow::Context;
use rcgen::{CertificateParams, KeyPair, SigningKey};
use rustls::pki_types::CertificateDer;

use super::files::Signer;

/// After the version, the serial number and the algorithm (RFC 5280, section 4.1).
const ISSUER_FIELD: usize = 3;

impl Signer {
    /// rcgen keeps one value for each attribute of a name, which turns `DC=corp, DC=example` into an issuer
    /// that no client knows. Such a leaf gets the CA's own bytes, and is signed again.
    pub fn sign(&self, params: &CertificateParams, key: &KeyPair) -> anyhow::Result<CertificateDer<'static>> {
        let drafted = params.signed_by(key, &self.issuer)?;
        let [content, algorithm, _] = fields(drafted.der())?.try_into().ok().context("a leaf has three parts")?;
        let mut content = fields(&content)?;
        let issuer = content.get_mut(ISSUER_FIELD).context("a leaf names its issuer")?;
        if *issuer == self.subject {
            return Ok(drafted.into());
        }
        issuer.clone_from(&self.subject);
        let content = sequence(&content);
        let signature = self.issuer.key().sign(&content)?;
        let signature = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
        Ok(sequence(&[content, algorithm, signature]).into())
    }
}

fn fields(sequence: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|field| field.read_der()))
        .map_err(anyhow::Error::msg)
}

fn sequence(fields: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| writer.write_sequence(|all| fields.iter().for_each(|one| all.next().write_der(one))))
}
