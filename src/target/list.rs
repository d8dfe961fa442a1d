//! URLs as a person lists them.

/// One from each line, without its comment. What is no URL is kept whole, so that its error can quote it.
pub fn listed(file: &[u8]) -> Vec<String> {
    let text = encoding_rs::UTF_8.decode(file).0;
    let lines = text.split(['\n', '\r']).map(|line| line.split_whitespace().take_while(|word| !word.starts_with('#')));
    lines.map(|words| words.collect::<Vec<_>>().join(" ")).filter(|url| !url.is_empty()).collect()
}
