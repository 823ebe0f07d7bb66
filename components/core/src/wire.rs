//! The encoding of what ranks tell each other at set-up and in letters: little-endian words and counted text.

use allhands_settings::printable;

#[derive(Default)]
pub(crate) struct Writer(pub Vec<u8>);

impl Writer {
    pub fn words(mut self, words: impl IntoIterator<Item = u64>) -> Self {
        self.0.extend(words.into_iter().flat_map(u64::to_le_bytes));
        self
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    /// At most `limit` bytes of `text`.
    pub fn text(self, text: &str, limit: usize) -> Self {
        let len = text.len().min(limit);
        self.words([len as u64]).bytes(&text.as_bytes()[..len])
    }
}

/// Every read is checked, and gives `None` past the end.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    pub fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    pub fn words<const N: usize>(&mut self) -> Option<[u64; N]> {
        let mut words = [0; N];
        for word in &mut words {
            *word = u64::from_le_bytes(self.bytes()?);
        }
        Some(words)
    }

    /// Keeps line breaks, and escapes every other control character.
    pub fn text(&mut self) -> Option<String> {
        let [len] = self.words()?;
        let (text, rest) = self.0.split_at_checked(usize::try_from(len).ok()?)?;
        self.0 = rest;
        Some(String::from_utf8_lossy(text).split('\n').map(printable).collect::<Vec<_>>().join("\n"))
    }
}
