//! Reading a blob, and failing at its end if it is not what its hash says.

use std::io::{self, Read};

use crate::model::Digest;

pub(super) struct Checked<R> {
    content: R,
    hasher: blake3::Hasher,
    digest: Digest,
    name: String,
}

impl<R: Read + Send + 'static> Checked<R> {
    pub(super) fn boxed(content: R, digest: Digest, name: String) -> Box<dyn Read + Send> {
        Box::new(Self { content, hasher: blake3::Hasher::new(), digest, name })
    }
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.content.read(buffer)?;
        self.hasher.update(&buffer[..read]);
        if read == 0 && !buffer.is_empty() && Digest::from(self.hasher.finalize()) != self.digest {
            let message = format!("{} does not match its hash", self.name);
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(read)
    }
}
