//! The URLs in a stylesheet or a `style` attribute.

use cssparser::{ParseError, Parser, ParserInput, Token};

use super::{MOST_LINKS, Reference};

/// Each level costs stack. What lies deeper is skipped.
const DEEPEST: usize = 32;

pub fn read(css: &str) -> Vec<Reference> {
    let mut found = Vec::new();
    block(&mut Parser::new(&mut ParserInput::new(css)), false, 0, &mut found);
    found
}

fn block(parser: &mut Parser<'_, '_>, strings_are_urls: bool, depth: usize, found: &mut Vec<Reference>) {
    let (mut after_import, mut in_namespace) = (false, false);
    while found.len() <= MOST_LINKS
        && let Ok(token) = parser.next().cloned()
    {
        let mut add = |text: &str| found.push(Reference { text: text.trim().to_owned(), embedded: true });
        let mut inner = None;
        match &token {
            // A namespace is a name that only looks like an address.
            Token::AtKeyword(name) => in_namespace = name.eq_ignore_ascii_case("namespace"),
            Token::Semicolon => in_namespace = false,
            _ if in_namespace => {}
            Token::UnquotedUrl(url) => add(url),
            Token::QuotedString(url) if strings_are_urls || after_import => add(url),
            Token::Function(name) => {
                inner = Some(["url", "image-set", "-webkit-image-set"].iter().any(|it| name.eq_ignore_ascii_case(it)));
            }
            Token::CurlyBracketBlock | Token::ParenthesisBlock | Token::SquareBracketBlock => inner = Some(false),
            _ => {}
        }
        after_import = matches!(&token, Token::AtKeyword(name) if name.eq_ignore_ascii_case("import"));
        if let Some(strings_are_urls) = inner.filter(|_| depth < DEEPEST) {
            let read = parser.parse_nested_block(|parser| {
                block(parser, strings_are_urls, depth + 1, found);
                Ok::<_, ParseError<'_, ()>>(())
            });
            read.ok();
        }
    }
}
