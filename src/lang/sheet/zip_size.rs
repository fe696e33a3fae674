//! Reads from a zip archive's directory how large it is when unpacked.
//!
//! calamine has no limit of its own, but never unpacks an entry past the size that the directory states.

use bstr::ByteSlice;

const ENTRY: &[u8] = b"PK\x01\x02";
const LOCAL_HEADER: &[u8] = b"PK\x03\x04";
const ZIP64_FIELD: u64 = 1;

pub(super) fn unpacked_size(archive: &[u8]) -> u64 {
    archive.find_iter(ENTRY).filter_map(|at| entry_size(archive, &archive[at..])).fold(0, u64::saturating_add)
}

/// `None` if the signature only happens to occur within compressed data.
fn entry_size(archive: &[u8], entry: &[u8]) -> Option<u64> {
    let in_zip64_field = u64::from(u32::MAX);
    let offset = number(entry, 42, 4)?;
    if offset != in_zip64_field && !archive.get(offset as usize..)?.starts_with(LOCAL_HEADER) {
        return None;
    }
    let size = number(entry, 24, 4)?;
    if size != in_zip64_field {
        return Some(size);
    }
    let mut fields = entry.get(46 + number(entry, 28, 2)? as usize..)?.get(..number(entry, 30, 2)? as usize)?;
    while number(fields, 0, 2)? != ZIP64_FIELD {
        fields = fields.get(4 + number(fields, 2, 2)? as usize..)?;
    }
    number(fields, 4, 8)
}

fn number(bytes: &[u8], at: usize, length: usize) -> Option<u64> {
    Some(bytes.get(at..at + length)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}
