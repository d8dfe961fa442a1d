//! Quoting and splitting of the option strings that shells, Java and Node read.

/// `word` as one word to a POSIX shell, and to the JVM, which knows both quotes but no backslash.
pub fn quote(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,@%+".contains(c)) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r#"'"'"'"#))
}

/// `word` as one word of `NODE_OPTIONS`.
pub fn quote_for_node(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\""))
}

/// The words of `JAVA_TOOL_OPTIONS`, as they were written.
pub fn split_java(options: &str) -> Vec<&str> {
    split(options, &['"', '\''], None)
}

/// The words of `NODE_OPTIONS`, as they were written.
pub fn split_node(options: &str) -> Vec<&str> {
    split(options, &['"'], Some('\\'))
}

fn split<'a>(options: &'a str, quotes: &[char], escape: Option<char>) -> Vec<&'a str> {
    let (mut open, mut escaped) = (None, false);
    let ends_word = |c: char| {
        match open {
            Some(_) if escaped => escaped = false,
            Some(_) if Some(c) == escape => escaped = true,
            Some(quote) if c == quote => open = None,
            None if quotes.contains(&c) => open = Some(c),
            _ => {}
        }
        open.is_none() && c.is_ascii_whitespace()
    };
    options.split(ends_word).filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn quoted_words_split_back_into_the_same_words(words in prop::collection::vec(r#"[a '"\\$é]{0,6}"#, 0..4)) {
            let java: Vec<_> = words.iter().map(|word| quote(word)).collect();
            let node: Vec<_> = words.iter().map(|word| quote_for_node(word)).collect();
            let (java_options, node_options) = (java.join(" "), node.join("  "));
            prop_assert_eq!(split_java(&java_options), java);
            prop_assert_eq!(split_node(&node_options), node);
        }
    }
}
