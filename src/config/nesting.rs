//! The YAML parser's time grows with the square of the brackets that are open, so a file of them is refused unread.

use super::Mistake;

/// Brackets in quotes and comments are counted too, so this is far more than any policy needs.
const MOST_OPEN: usize = 1000;

pub fn check(yaml: &str) -> Result<(), Mistake> {
    let mut open = 0_usize;
    for (line, number) in yaml.lines().zip(1..) {
        for byte in line.bytes() {
            match byte {
                b'[' | b'{' => open += 1,
                b']' | b'}' => open = open.saturating_sub(1),
                _ => {}
            }
            if open > MOST_OPEN {
                let problem = format!("by line {number}, more than {MOST_OPEN} brackets are open; close them");
                return Err(Mistake::at("", problem));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::config::{Flags, load};

    #[test]
    fn brackets_may_be_many_but_not_all_open() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mistake = |items: String| {
            std::fs::write(&file, format!("block:\n{items}")).unwrap();
            load(&Flags { policy: Some(file.path().into()), ..Flags::default() }).err().map(|it| it.to_string())
        };
        assert_eq!(mistake("- {match: [a.test], reason: b}\n".repeat(1001)), None);
        for bracket in ["{", "[a, "] {
            let mistake = mistake(format!("- {}", bracket.repeat(100_000))).unwrap();
            assert!(mistake.ends_with(": by line 2, more than 1000 brackets are open; close them"), "{mistake}");
        }
    }
}
