//! Finds the functions that the hooks replace: for each name, the next one after this library.
//!
//! `dlsym` would do that, but before glibc 2.34 it is in a library that most programs don't load, and it calls `malloc`,
//! whose own start-up may be what called the hook.

use core::ffi::{c_char, c_int};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::hooks::NAMES;

const PT_DYNAMIC: u32 = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const DT_HASH: usize = 4;
const STT_GNU_IFUNC: u8 = 10;
/// Marks a version of a symbol that only old programs get.
const VERSYM_HIDDEN: u16 = 0x8000;

/// The start of `dl_phdr_info`.
#[repr(C)]
pub struct Library {
    base: usize,
    pub name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    rest: [usize; 4],
}

#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: usize,
    size: usize,
}

unsafe extern "C" {
    fn dl_iterate_phdr(visit: extern "C" fn(&Library, usize, usize) -> c_int, data: usize) -> c_int;
    /// The linker's name for this library's own dynamic section.
    static _DYNAMIC: u8;
}

/// In the order in which they were loaded.
pub fn each_library<F: FnMut(&Library)>(mut visit: F) {
    extern "C" fn call<F: FnMut(&Library)>(library: &Library, _: usize, visit: usize) -> c_int {
        // SAFETY: it is the closure below, which outlives the walk.
        unsafe { (*(visit as *mut F))(library) };
        0
    }
    // SAFETY: the callback has the type that it expects.
    unsafe { dl_iterate_phdr(call::<F>, &raw mut visit as usize) };
}

/// By position in [`NAMES`].
static NEXT: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; NAMES.len()];

/// Each name with its hash. The names are copied, since the dynamic linker would have to adjust every pointer to one.
static WANTED: [([u8; 16], u32); NAMES.len()] = {
    let (mut wanted, mut index) = ([([0; 16], 5381u32); NAMES.len()], 0);
    while index < NAMES.len() {
        let (name, (copy, hash), mut at) = (NAMES[index].as_bytes(), &mut wanted[index], 0);
        while at < name.len() {
            (copy[at], *hash) = (name[at], hash.wrapping_mul(33).wrapping_add(name[at] as u32));
            at += 1;
        }
        index += 1;
    }
    wanted
};

/// 0 if no library has the function.
pub fn next(index: usize) -> usize {
    NEXT.get(index).map_or(0, |address| address.load(Relaxed))
}

/// Finds all at once, since the walk takes a lock that may be held for ever in the child of a `fork`.
pub fn find_all() {
    let mut is_after_own = false;
    each_library(|library| {
        // SAFETY: the dynamic linker has mapped what these describe.
        unsafe {
            let segments = core::slice::from_raw_parts(library.segments, library.segment_count.into());
            let Some(dynamic) = segments.iter().find(|segment| segment.kind == PT_DYNAMIC) else { return };
            let dynamic = library.base.wrapping_add(dynamic.address);
            if is_after_own {
                let table = SymbolTable::at(library.base, dynamic as *const [usize; 2]);
                for (index, address) in NEXT.iter().enumerate().filter(|(_, address)| address.load(Relaxed) == 0) {
                    table.find(index).into_iter().for_each(|found| address.store(found, Relaxed));
                }
            }
            is_after_own |= dynamic == &raw const _DYNAMIC as usize;
        }
    });
}

#[derive(Default)]
struct SymbolTable {
    base: usize,
    names: usize,
    symbols: usize,
    versions: usize,
    gnu_hash: usize,
    old_hash: usize,
}

impl SymbolTable {
    unsafe fn at(base: usize, mut entry: *const [usize; 2]) -> Self {
        let mut table = Self { base, ..Self::default() };
        while let [tag @ (1..), value] = unsafe { *entry } {
            // glibc has added the base to these already, and musl has not.
            let address = if value < base { value + base } else { value };
            match tag {
                DT_STRTAB => table.names = address,
                DT_SYMTAB => table.symbols = address,
                DT_VERSYM => table.versions = address,
                DT_GNU_HASH => table.gnu_hash = address,
                DT_HASH => table.old_hash = address,
                _ => {}
            }
            entry = entry.wrapping_add(1);
        }
        table
    }

    /// The positions of the symbols that may have this hash. With only the old kind of table, that is all of them.
    unsafe fn candidates(&self, hash: u32) -> impl Iterator<Item = usize> {
        let word = |table: usize, at: usize| unsafe { *(table as *const u32).add(at) } as usize;
        let (table, mut range, mut chain) = (self.gnu_hash, 0..0, 0);
        if table != 0 {
            let (buckets, first_bucket) = (word(table, 0).max(1), 4 + 2 * word(table, 2));
            chain = (first_bucket + buckets).wrapping_sub(word(table, 1));
            if let first @ 1.. = word(table, first_bucket + hash as usize % buckets) {
                let last = (first..).find(|at| word(table, chain.wrapping_add(*at)) & 1 == 1);
                range = first..last.unwrap_or(first) + 1;
            }
        } else if self.old_hash != 0 {
            range = 0..word(self.old_hash, 1);
        }
        range.filter(move |at| table == 0 || word(table, chain.wrapping_add(*at)) | 1 == hash as usize | 1)
    }

    unsafe fn find(&self, index: usize) -> Option<usize> {
        let ((name, hash), mut found) = (WANTED.get(index)?, None);
        // The newer `glob` crashes callers that were built for the older, which suits both.
        let prefers_old = name.starts_with(b"glob");
        for at in unsafe { self.candidates(*hash) } {
            let symbol = unsafe { &*(self.symbols as *const Symbol).add(at) };
            let mut bytes = name
                .iter()
                .zip(self.names + symbol.name as usize..)
                .map(|(byte, at)| (*byte, unsafe { *(at as *const u8) }));
            let has_name = bytes.find(|(wanted, own)| wanted != own || *own == 0) == Some((0, 0));
            if symbol.section != 0 && symbol.info & 15 != STT_GNU_IFUNC && has_name {
                let is_old = self.versions != 0 && unsafe { *(self.versions as *const u16).add(at) } >= VERSYM_HIDDEN;
                if found.is_none() || is_old == prefers_old {
                    found = Some(self.base + symbol.value);
                }
            }
        }
        found
    }
}
