//! PDF syntax (ISO 32000-2, section 7), as slices of the file. Nothing here allocates or recurses.

use memchr::memmem;

/// What stands at the top level of a file.
pub enum Item<'a> {
    Object(Object<'a>),
    Trailer(Dictionary<'a>),
    /// `startxref`, which closes the file and each update to it.
    End,
}

#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub number: usize,
    /// Empty for an object that is something else.
    pub dictionary: Dictionary<'a>,
    pub stream: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Dictionary<'a>(&'a [u8]);

#[derive(Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Name(&'a [u8]),
    Number(usize),
    /// A keyword, or a number that is not a count.
    Word(&'a [u8]),
    /// `12 0 R`
    Reference(usize),
    /// `12 0 obj`
    Definition(usize),
    Dictionary(Dictionary<'a>),
    Array(Values<'a>),
    String,
}

/// The values in a stretch of a file.
#[derive(Clone, Copy, PartialEq)]
pub struct Values<'a>(pub &'a [u8]);

enum Token<'a> {
    Plain(Value<'a>),
    OpenDictionary,
    OpenArray,
    Close,
}

/// The items of a file in order. The data of streams is stepped over, so nothing in it is taken for one.
pub fn items(file: &[u8]) -> impl Iterator<Item = Item<'_>> {
    let mut values = Values(file);
    std::iter::from_fn(move || {
        loop {
            match values.next()? {
                Value::Definition(number) => {
                    let dictionary = values.dictionary().unwrap_or_default();
                    return Some(Item::Object(Object { number, dictionary, stream: values.stream(dictionary) }));
                }
                Value::Word(b"trailer") => return Some(Item::Trailer(values.dictionary().unwrap_or_default())),
                Value::Word(b"startxref") => return Some(Item::End),
                _ => {}
            }
        }
    })
}

impl<'a> Dictionary<'a> {
    pub fn get(self, key: &str) -> Option<Value<'a>> {
        let mut values = Values(self.0);
        while let Some(name) = values.next() {
            // What stands where a key should is skipped, so that one slip does not hide the other keys.
            let Value::Name(name) = name else { continue };
            let value = values.next()?;
            if name == key.as_bytes() {
                return Some(value).filter(|value| *value != Value::Word(b"null"));
            }
        }
        None
    }

    pub fn is(self, kind: &str) -> bool {
        self.get("Type") == Some(Value::Name(kind.as_bytes()))
    }

    pub fn number(self, key: &str) -> Option<usize> {
        if let Value::Number(number) = self.get(key)? { Some(number) } else { None }
    }

    pub fn reference(self, key: &str) -> Option<usize> {
        if let Value::Reference(number) = self.get(key)? { Some(number) } else { None }
    }

    /// The members of an array, or a lone value.
    pub fn list(self, key: &str) -> impl Iterator<Item = Value<'a>> {
        let (lone, members) = match self.get(key) {
            Some(Value::Array(members)) => (None, members),
            lone => (lone, Values(&[])),
        };
        lone.into_iter().chain(members.iter())
    }
}

impl<'a> Values<'a> {
    pub fn iter(mut self) -> impl Iterator<Item = Value<'a>> {
        std::iter::from_fn(move || self.next())
    }

    /// Takes the next value if it is a dictionary.
    pub fn dictionary(&mut self) -> Option<Dictionary<'a>> {
        let mut ahead = *self;
        let Token::OpenDictionary = ahead.token()? else { return None };
        *self = ahead;
        Some(Dictionary(self.nested()))
    }

    fn next(&mut self) -> Option<Value<'a>> {
        Some(match self.token()? {
            Token::Plain(Value::Number(number)) => self.numbered(number).unwrap_or(Value::Number(number)),
            Token::Plain(value) => value,
            Token::OpenDictionary => Value::Dictionary(Dictionary(self.nested())),
            Token::OpenArray => Value::Array(Values(self.nested())),
            Token::Close => Value::Word(&[]),
        })
    }

    /// Takes the rest of a reference or a definition, if `number` starts one.
    fn numbered(&mut self, number: usize) -> Option<Value<'a>> {
        let mut ahead = *self;
        let Token::Plain(Value::Number(_generation)) = ahead.token()? else { return None };
        let value = match ahead.token()? {
            Token::Plain(Value::Word(b"R")) => Value::Reference(number),
            Token::Plain(Value::Word(b"obj")) => Value::Definition(number),
            _ => return None,
        };
        *self = ahead;
        Some(value)
    }

    /// Takes what lies before the bracket that matches the one just taken.
    fn nested(&mut self) -> &'a [u8] {
        let (inside, mut depth) = (self.0, 1_usize);
        loop {
            let length = inside.len() - self.0.len();
            match self.token() {
                Some(Token::OpenDictionary | Token::OpenArray) => depth += 1,
                Some(Token::Close) if depth > 1 => depth -= 1,
                Some(Token::Close | Token::Plain(Value::Word(b"endobj"))) | None => return &inside[..length],
                Some(Token::Plain(_)) => {}
            }
        }
    }

    /// Takes the data that follows `dictionary`, if it heads a stream.
    fn stream(&mut self, dictionary: Dictionary<'_>) -> Option<&'a [u8]> {
        const END: &[u8] = b"endstream";
        let mut ahead = *self;
        let Token::Plain(Value::Word(b"stream")) = ahead.token()? else { return None };
        let mut line_ends = [&b"\r\n"[..], b"\n", b"\r", b" \r\n", b" \n"].into_iter();
        self.0 = line_ends.find_map(|end| ahead.0.strip_prefix(end)).unwrap_or(ahead.0);
        // The length may be kept in another object, or be wrong.
        let ends_at = |length: &usize| {
            let after = self.0.get(*length..).unwrap_or_default();
            after.get(..END.len() + 4).unwrap_or(after).trim_ascii_start().starts_with(END)
        };
        let length = dictionary.number("Length").filter(ends_at).or_else(|| memmem::find(self.0, END));
        Some(self.take(length))
    }

    fn token(&mut self) -> Option<Token<'a>> {
        loop {
            self.take_while(is_space);
            let (length, token) = match self.0 {
                [] => return None,
                [b'%', ..] => {
                    self.take(memchr::memchr2(b'\r', b'\n', self.0));
                    continue;
                }
                [b'<', b'<', ..] => (Some(2), Token::OpenDictionary),
                [b'>', b'>', ..] => (Some(2), Token::Close),
                [b'[', ..] => (Some(1), Token::OpenArray),
                [b']', ..] => (Some(1), Token::Close),
                [b'<', ..] => (memchr::memchr(b'>', self.0).map(|end| end + 1), Token::Plain(Value::String)),
                [b'(', ..] => (string_length(self.0), Token::Plain(Value::String)),
                [b'/', name @ ..] => {
                    self.0 = name;
                    return Some(Token::Plain(Value::Name(self.take_while(is_regular))));
                }
                [stray, ..] if !is_regular(*stray) => (Some(1), Token::Plain(Value::Word(&[]))),
                _ => {
                    let word = self.take_while(is_regular);
                    let number = str::from_utf8(word).ok().and_then(|word| word.parse().ok());
                    return Some(Token::Plain(number.map_or(Value::Word(word), Value::Number)));
                }
            };
            self.take(length);
            return Some(token);
        }
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        self.take(self.0.iter().position(|byte| !wanted(*byte)))
    }

    /// Takes `length` bytes or, if no end was found, all.
    fn take(&mut self, length: Option<usize>) -> &'a [u8] {
        length.and_then(|length| self.0.split_off(..length)).unwrap_or_else(|| std::mem::take(&mut self.0))
    }
}

/// The length of the `(string)` that `bytes` starts with. Brackets nest unless they are escaped.
fn string_length(bytes: &[u8]) -> Option<usize> {
    let (mut depth, mut escaped) = (0_usize, false);
    let end = bytes.iter().position(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'(' => depth += 1,
            b')' => depth -= 1,
            _ => {}
        }
        depth == 0
    });
    end.map(|end| end + 1)
}

fn is_space(byte: u8) -> bool {
    byte == 0 || byte.is_ascii_whitespace()
}

fn is_regular(byte: u8) -> bool {
    !is_space(byte) && !matches!(byte, b'(' | b')' | b'<' | b'>' | b'[' | b']' | b'{' | b'}' | b'/' | b'%')
}
