//! A fuzzer's bytes, read as a series of choices. Past their end, each choice is the first.

pub(super) struct Choices<'a>(pub(super) &'a [u8]);

impl<'a> Choices<'a> {
    pub(super) fn are_used_up(&self) -> bool {
        self.0.is_empty()
    }

    /// One of `0..count`, or 0 if there are none.
    pub(super) fn below(&mut self, count: usize) -> usize {
        let bytes = self.take(if count <= 256 { 1 } else { 2 });
        bytes.iter().fold(0, |n, &byte| n << 8 | usize::from(byte)) % count.max(1)
    }

    pub(super) fn one_of<'b, T>(&mut self, items: &'b [T]) -> &'b T {
        &items[self.below(items.len())]
    }

    pub(super) fn bytes(&mut self) -> &'a [u8] {
        let len = self.below(32);
        self.take(len)
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len.min(self.0.len())).expect("it is within the length")
    }
}
