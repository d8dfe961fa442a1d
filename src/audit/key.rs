//! The Ed25519 key that signs checkpoints: `audit.key`, and `audit.pub` for whoever checks them.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, anyhow, ensure};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pem::Pem;
use serde::{Deserialize, Serialize};

use crate::{disk, pem_text};

pub const PUBLIC_KEY_FILE: &str = "audit.pub";

/// Opens the last member of a signed line. The signature is over every byte before it.
const SIGNATURE: &[u8] = br#","signature":""#;

pub struct SigningKey {
    pair: Ed25519KeyPair,
    pub public: PublicKey,
}

/// A SubjectPublicKeyInfo in base64, which is also the middle line of its PEM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(pub String);

impl SigningKey {
    /// Made if there is none. `audit.pub` keeps the keys that came before, so that their checkpoints still verify.
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let (private, public) = (folder.join("audit.key"), folder.join(PUBLIC_KEY_FILE));
        if !private.exists() {
            let document = Ed25519KeyPair::generate_pkcs8v1(&SystemRandom::new())?;
            disk::write_durably(&private, pem_text::block("PRIVATE KEY", document.as_ref()).as_bytes(), disk::PRIVATE)
                .with_context(|| format!("cannot write {}", private.display()))?;
        }
        let pair = read(&private, "PRIVATE KEY")?.first().and_then(|der| Ed25519KeyPair::from_pkcs8(der).ok());
        let pair = pair.ok_or_else(|| anyhow!("{} is not an Ed25519 private key in PEM", private.display()))?;
        let der = pair.public_key().as_der()?.as_ref().to_vec();
        let mut known = if public.exists() { read(&public, "PUBLIC KEY")? } else { Vec::new() };
        if !known.contains(&der) {
            known.push(der.clone());
            let text: String = known.iter().map(|der| pem_text::block("PUBLIC KEY", der)).collect();
            disk::write_durably(&public, text.as_bytes(), disk::PUBLIC)
                .with_context(|| format!("cannot write {}", public.display()))?;
        }
        Ok(Self { pair, public: PublicKey(BASE64_STANDARD.encode(der)) })
    }

    /// Adds a signature to a JSON object that still lacks its closing brace.
    pub fn sign(&self, line: &mut Vec<u8>) {
        let signature = BASE64_STANDARD.encode(self.pair.sign(line));
        line.extend([SIGNATURE, signature.as_bytes(), b"\""].concat());
    }
}

impl PublicKey {
    /// Every key in a PEM file.
    pub fn read(path: &Path) -> anyhow::Result<Vec<Self>> {
        let keys: Vec<_> = read(path, "PUBLIC KEY")?.iter().map(|der| Self(BASE64_STANDARD.encode(der))).collect();
        ensure!(!keys.is_empty(), "{} holds no public key in PEM, as {PUBLIC_KEY_FILE} does", path.display());
        Ok(keys)
    }

    pub fn signed(&self, line: &[u8]) -> bool {
        let verify = || {
            let (message, rest) = line.split_at(memchr::memmem::rfind(line, SIGNATURE)?);
            let signature = BASE64_STANDARD.decode(rest[SIGNATURE.len()..].strip_suffix(b"\"}")?).ok()?;
            UnparsedPublicKey::new(&ED25519, BASE64_STANDARD.decode(&self.0).ok()?).verify(message, &signature).ok()
        };
        verify().is_some()
    }
}

fn read(path: &Path, label: &str) -> anyhow::Result<Vec<Vec<u8>>> {
    let blocks = fs::read(path)
        .and_then(|bytes| pem::parse_many(&*encoding_rs::UTF_8.decode(&bytes).0).map_err(io::Error::other))
        .with_context(|| format!("cannot read the key in {}", path.display()))?;
    Ok(blocks.into_iter().filter(|block| block.tag() == label).map(Pem::into_contents).collect())
}
