//! What a tunnel carries, told from its first bytes.

#[derive(Debug, PartialEq, Eq)]
pub enum Protocol {
    Tls,
    Http,
    Other,
}

impl Protocol {
    /// Absent while `start` is too short to tell.
    pub fn of(start: &[u8]) -> Option<Self> {
        const LONGEST_METHOD: usize = 20;
        let method = start.iter().take(LONGEST_METHOD).take_while(|byte| byte.is_ascii_uppercase()).count();
        Some(match (method, start.get(method)?) {
            (0, 0x16) => Self::Tls,
            (3.., b' ') => Self::Http,
            _ => Self::Other,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_protocol_is_told_from_as_few_bytes_as_will_do() {
        let of = |start: &str| Protocol::of(start.as_bytes());
        assert_eq!([of(""), of("GE"), of("GET")], [None, None, None]);
        assert_eq!([of("\x16"), of("GET ")], [Some(Protocol::Tls), Some(Protocol::Http)]);
        assert!([of("SSH-2.0"), of("\0\0"), of(&"A".repeat(30))].iter().all(|it| *it == Some(Protocol::Other)));
    }
}
