//! Keys and certificates as text (RFC 7468).

use pem::{EncodeConfig, LineEnding, Pem};

pub fn block(label: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(label, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

pub fn certificates(chain: &[impl AsRef<[u8]>]) -> String {
    chain.iter().map(|der| block("CERTIFICATE", der.as_ref())).collect()
}
