//! Append-only files of checksummed records.
//!
//! A record is its length (4 bytes), the CRC-32 of its payload (4 bytes), and the payload in postcard's
//! encoding. One that is incomplete or doesn't match its checksum means "not yet".

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER: usize = 8;
const READ_SIZE: u64 = 1 << 20;

/// Opens a file that only its owner may write, whatever the umask: inboxes hold commands that will be run.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o644);
    options
}

/// Creates a folder, and its parents, that only its owner may write.
pub fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(path)
}

/// The payload of the record at the start of `bytes`, and the whole record's length.
pub fn frame_at(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let (length, rest) = bytes.split_first_chunk::<4>()?;
    let (checksum, rest) = rest.split_first_chunk::<4>()?;
    let payload = rest.get(..u32::from_le_bytes(*length) as usize)?;
    // A network file system can show zeros where data has yet to arrive, and those would pass the checksum.
    let whole = !payload.is_empty() && crc32fast::hash(payload) == u32::from_le_bytes(*checksum);
    whole.then_some((payload, HEADER + payload.len()))
}

/// The one writer of a file.
pub struct Appender {
    file: File,
    written: u64,
    pending: Vec<u8>,
    unsynced: bool,
}

impl Appender {
    /// Fails if the file exists, which is how a second writer finds out.
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = private_file().create_new(true).open(path)?;
        Ok(Self { file, written: 0, pending: Vec::new(), unsynced: false })
    }

    /// Where the next record will start.
    pub fn position(&self) -> u64 {
        self.written + self.pending.len() as u64
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    /// The bytes from `offset` on, if they are still only in memory.
    pub fn pending_from(&self, offset: u64) -> Option<&[u8]> {
        self.pending.get(offset.checked_sub(self.written)? as usize..)
    }

    /// Buffers a record until the next [`Appender::flush`].
    pub fn push(&mut self, record: &impl Serialize) {
        let start = self.pending.len();
        self.pending.extend_from_slice(&[0; HEADER]);
        postcard::to_io(record, &mut self.pending).expect("records hold only what postcard can encode");
        let (header, payload) = self.pending[start..].split_at_mut(HEADER);
        header[..4].copy_from_slice(&(payload.len() as u32).to_le_bytes());
        header[4..].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
    }

    /// After a failure the records stay buffered, and a later flush writes them at the same place.
    pub fn flush(&mut self) -> io::Result<()> {
        if !self.pending.is_empty() {
            self.file.write_all_at(&self.pending, self.written)?;
            self.written += self.pending.len() as u64;
            self.pending.clear();
            self.unsynced = true;
        }
        Ok(())
    }

    pub fn append(&mut self, record: &impl Serialize) -> io::Result<()> {
        self.push(record);
        self.flush()
    }

    /// Makes the records durable, and visible to other machines.
    pub fn sync(&mut self) -> io::Result<()> {
        self.flush()?;
        if self.unsynced {
            self.file.sync_data()?;
            self.unsynced = false;
        }
        Ok(())
    }

    /// A handle on which the caller can sync what was flushed, without holding up further records.
    pub fn take_unsynced(&mut self) -> Option<File> {
        std::mem::take(&mut self.unsynced).then(|| self.file.try_clone().ok()).flatten()
    }
}

/// Reads a file as it grows. It is reopened each time, since that is when NFS looks for new data.
#[derive(Clone, Debug)]
pub struct Follower {
    pub path: PathBuf,
    /// Where the last whole record ended.
    pub offset: u64,
}

impl Follower {
    pub fn new(path: PathBuf) -> Self {
        Self { path, offset: 0 }
    }

    /// Hands each new payload and its offset to `visit`. Gives the file's length, or `None` if it isn't there.
    pub fn scan(&mut self, mut visit: impl FnMut(&[u8], u64) -> io::Result<()>) -> io::Result<Option<u64>> {
        let mut file = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let length = file.seek(SeekFrom::End(0))?;
        if length > self.offset {
            file.seek(SeekFrom::Start(self.offset))?;
        }
        let mut buffer = Vec::new();
        while self.offset + (buffer.len() as u64) < length {
            let wanted = READ_SIZE.min(length - self.offset - buffer.len() as u64);
            buffer.reserve(wanted as usize);
            if file.by_ref().take(wanted).read_to_end(&mut buffer)? == 0 {
                break;
            }
            let mut used = 0;
            while let Some((payload, size)) = frame_at(&buffer[used..]) {
                visit(payload, self.offset)?;
                used += size;
                self.offset += size as u64;
            }
            buffer.drain(..used);
        }
        Ok(Some(length))
    }

    /// The records that have appeared since the last call, or `None` if the file isn't there.
    pub fn read<T: DeserializeOwned>(&mut self) -> io::Result<Option<Vec<T>>> {
        let mut records = Vec::new();
        let start = self.offset;
        let found = self.scan(|payload, _| {
            records.push(postcard::from_bytes(payload).map_err(io::Error::other)?);
            Ok(())
        });
        if found.is_err() {
            self.offset = start;
        }
        Ok(found?.map(|_| records))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written() -> (tempfile::TempDir, Vec<String>, Vec<u8>) {
        let folder = tempfile::tempdir().unwrap();
        let records: Vec<String> = (0..6).map(|n| "x".repeat(n * 7)).collect();
        let mut appender = Appender::create(&folder.path().join("whole")).unwrap();
        records.iter().for_each(|record| appender.append(record).unwrap());
        let bytes = std::fs::read(folder.path().join("whole")).unwrap();
        (folder, records, bytes)
    }

    #[test]
    fn a_file_cut_at_any_byte_gives_a_prefix_and_later_the_rest() {
        let (folder, records, bytes) = written();
        let path = folder.path().join("cut");
        for cut in 0..=bytes.len() {
            std::fs::write(&path, &bytes[..cut]).unwrap();
            let mut follower = Follower::new(path.clone());
            let mut seen: Vec<String> = follower.read().unwrap().unwrap();
            assert!(records.starts_with(&seen));
            std::fs::write(&path, &bytes).unwrap();
            seen.extend(follower.read::<String>().unwrap().unwrap());
            assert_eq!(seen, records);
        }
    }

    #[test]
    fn a_flipped_bit_never_gives_a_wrong_record() {
        let (folder, records, bytes) = written();
        let path = folder.path().join("flipped");
        for bit in 0..bytes.len() * 8 {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            std::fs::write(&path, damaged).unwrap();
            let seen: Vec<String> = Follower::new(path.clone()).read().unwrap().unwrap();
            assert!(seen.len() < records.len() && records.starts_with(&seen));
        }
    }

    #[test]
    fn zeros_are_not_a_record() {
        assert_eq!(frame_at(&[0; 64]), None);
    }
}
