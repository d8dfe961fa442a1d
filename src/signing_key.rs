//! The Web Bot Auth keys in `CERTS`. `signing.key` signs; any `signing-*.key` is only published, for rotation.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, anyhow};
use aws_lc_rs::signature::Ed25519KeyPair;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;

use crate::signature::Key;
use crate::{disk, pem_text};

/// The key that signs, which is made if there is none.
pub fn current(certs: &Path) -> anyhow::Result<Key> {
    let path = certs.join("signing.key");
    if !path.exists() {
        create(certs, &path).with_context(|| format!("cannot make {}", path.display()))?;
    }
    read(&path)
}

/// The keys for the directory, the one that signs first.
pub fn published(certs: &Path) -> anyhow::Result<Vec<Key>> {
    let mut keys = vec![current(certs)?];
    let mut names = fs::read_dir(certs)?.map(|entry| Ok(entry?.file_name())).collect::<anyhow::Result<Vec<_>>>()?;
    names.retain(|name| name.to_str().is_some_and(|name| name.starts_with("signing-") && name.ends_with(".key")));
    names.sort();
    for name in names {
        let key = read(&certs.join(name))?;
        if keys.iter().all(|known| known.id != key.id) {
            keys.push(key);
        }
    }
    Ok(keys)
}

fn read(path: &Path) -> anyhow::Result<Key> {
    let pem = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let der = PrivatePkcs8KeyDer::from_pem_slice(encoding_rs::UTF_8.decode(&pem).0.as_bytes()).ok();
    let pair = der.and_then(|der| Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der()).ok());
    pair.map(Key::new).ok_or_else(|| anyhow!("{} is not an Ed25519 key in PEM, without a passphrase", path.display()))
}

/// In PKCS#8 version 1, since OpenSSL 3.0 reads no other. A key that another command has just made is kept.
fn create(certs: &Path, path: &Path) -> anyhow::Result<()> {
    let key = pem_text::block("PRIVATE KEY", Ed25519KeyPair::generate()?.to_pkcs8v1()?.as_ref());
    disk::create_private_folder(certs)?;
    let mut file = tempfile::NamedTempFile::new_in(certs)?;
    file.write_all(key.as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_made_once_and_read_however_it_was_saved() {
        let certs = tempfile::tempdir().unwrap();
        let (path, id) = (certs.path().join("signing.key"), current(certs.path()).unwrap().id);
        let pem = fs::read_to_string(&path).unwrap();
        assert!(pem.contains("\nMC4CAQAwBQYDK2VwBCIEI"), "PKCS#8 version 1");
        #[cfg(unix)]
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o777, disk::PRIVATE);

        fs::write(&path, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
        assert_eq!(current(certs.path()).unwrap().id, id);
        fs::write(&path, rcgen::KeyPair::generate().unwrap().serialize_pem()).unwrap();
        assert!(current(certs.path()).err().unwrap().to_string().contains("signing.key is not an Ed25519 key"));
    }
}
