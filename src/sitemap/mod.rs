//! Reads a sitemap, an index of sitemaps, a list of URLs or a feed, as it comes and without keeping it.

mod hints;
#[cfg(test)]
mod tests;
mod xml;

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

pub use self::hints::Hints;
use crate::robots::File;
use crate::target::{self, Target};
use crate::text::excerpt;

/// Where to look if robots.txt announces none.
pub const PATH: &str = "/sitemap.xml";

/// Decoded, as the sitemaps protocol has it.
pub const LARGEST: usize = 50 << 20;

#[derive(Debug, PartialEq)]
pub enum Entry {
    Page(Target, Hints),
    Sitemap(Target),
    /// What stood in place of a URL.
    Unusable(String),
}

/// Why a file was not read to its end. The entries before the fault stand.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("it is not a sitemap, a feed or a list of URLs, for it starts with `{0}`")]
    Foreign(String),
    #[error("it is empty")]
    Empty,
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it declares entities, which are not expanded")]
    Entities,
    #[error("only its first {} MiB were read", LARGEST >> 20)]
    TooLarge,
    #[error("it was read only in part, for its relative URLs come to many times its size")]
    Swollen,
}

/// The sitemaps that the robots.txt at `url` announces.
pub fn announced(url: &Target, robots_txt: &[u8]) -> Vec<Target> {
    let file = File::read(robots_txt);
    let lines = file.lines().filter(|line| line.field == "sitemap" && !line.value.is_empty());
    lines.filter_map(|line| url.join(&line.text()).ok()).collect()
}

/// Visits the entries of the file at `url`. The bytes tell its form, since servers label it in every way.
pub fn read(url: &Target, mut body: impl BufRead, visit: impl FnMut(Entry)) -> Result<(), Fault> {
    let is_gzip = body.fill_buf()?.starts_with(b"\x1f\x8b");
    let plain: Box<dyn Read> =
        if is_gzip { Box::new(flate2::bufread::MultiGzDecoder::new(body)) } else { Box::new(body) };
    let mut limited = plain.take(LARGEST as u64 + 1);
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).strip_bom(true);
    let read = read_text(url, BufReader::new(decoder.build(Failing(&mut limited))), visit);
    if limited.limit() == 0 { Err(Fault::TooLarge) } else { read }
}

/// Ends in an error at the limit, so that half of a URL is not taken for a whole one.
struct Failing<'a, R>(&'a mut io::Take<R>);

impl<R: Read> Read for Failing<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.limit() == 0 { Err(io::ErrorKind::FileTooLarge.into()) } else { self.0.read(buffer) }
    }
}

fn read_text(url: &Target, mut text: impl BufRead, visit: impl FnMut(Entry)) -> Result<(), Fault> {
    loop {
        match text.fill_buf()?.first() {
            None => return Err(Fault::Empty),
            Some(b'<') => return xml::read(url, text, visit),
            Some(byte) if byte.is_ascii_whitespace() => text.consume(1),
            Some(_) => return read_list(text, visit),
        }
    }
}

fn read_list(text: impl BufRead, mut visit: impl FnMut(Entry)) -> Result<(), Fault> {
    let mut is_list = false;
    for lines in text.lines() {
        for line in lines?.split('\r').map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match located(line, line.parse().ok()) {
                Ok(url) => visit(Entry::Page(url, Hints::default())),
                Err(written) if !is_list => return Err(Fault::Foreign(written)),
                Err(written) => visit(Entry::Unusable(written)),
            }
            is_list = true;
        }
    }
    Ok(())
}

/// `url`, unless bytes of it were lost because the file is not UTF-8. Otherwise what was written, fit to quote.
fn located(written: &str, url: Option<Target>) -> Result<Target, String> {
    url.filter(|_| !written.contains('\u{fffd}')).ok_or_else(|| target::masked(written))
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Damaged(excerpt(&error.to_string()))
    }
}
