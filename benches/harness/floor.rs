//! The least that one caller can pay for an operation: two writes, each with its own sync.

use std::fs::File;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use super::Result;

const FILE_BYTES: u64 = 4 << 20;
pub(super) const RECORD: [u8; 512] = [b'x'; 512];

pub(super) struct Floor {
    file: File,
    offset: u64,
}

impl Floor {
    pub(super) fn new(dir: &Path) -> Result<Self> {
        let file = File::create(dir.join("floor"))?;
        // A page at a time: a cache that is filled in larger pieces writes back in larger pieces.
        for offset in (0..FILE_BYTES).step_by(4096) {
            file.write_all_at(&[0; 4096], offset)?;
        }
        file.sync_all()?;
        Ok(Self { file, offset: 0 })
    }

    pub(super) fn operation(&mut self) -> Result {
        self.operation_of([&RECORD; 2])
    }

    pub(super) fn operation_of(&mut self, records: [&[u8]; 2]) -> Result {
        for record in records {
            if self.offset + record.len() as u64 > FILE_BYTES {
                self.offset = 0;
            }
            self.file.write_all_at(record, self.offset)?;
            self.file.sync_data()?;
            self.offset += record.len() as u64;
        }
        Ok(())
    }
}
