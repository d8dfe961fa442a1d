//! wget's settings file.

/// As wget compares keys: without case, hyphens and underscores.
const REPLACED: [&str; 7] =
    ["useproxy", "httpproxy", "httpsproxy", "noproxy", "proxyuser", "proxypassword", "cacertificate"];

/// The user's settings, made to take the proxy from the variables and to trust `bundle`.
pub fn rewritten(theirs: &[u8], bundle: &str) -> Vec<u8> {
    let kept = |line: &&[u8]| {
        let key = line.iter().take_while(|&&byte| byte != b'=').filter(|byte| !b"-_ \t".contains(byte));
        let key: Vec<u8> = key.map(u8::to_ascii_lowercase).collect();
        !line.is_empty() && !REPLACED.iter().any(|replaced| replaced.as_bytes() == key)
    };
    let ours = format!("use_proxy = on\nca_certificate = {bundle}\n");
    let lines: Vec<_> = theirs.split(|&byte| byte == b'\n').filter(kept).chain([ours.as_bytes()]).collect();
    lines.join(&b'\n')
}
