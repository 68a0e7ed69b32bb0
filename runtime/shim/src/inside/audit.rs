//! The loader's calls to its auditor, which swap libraries and divert symbols.
//!
//! A symbol is diverted in its library's own symbol table, after the library is mapped and before anything is bound to
//! it. That catches every way to reach it: the PLT, the GOT, `dlsym`, and any scope or version. `LD_PRELOAD` would miss
//! `dlsym` on a handle, and `la_symbind64` would miss the GOT.

use core::ffi::{CStr, c_char, c_uint, c_void};

use super::slots::{self, Definition};
use super::system::{self, READ_WRITE, number};
use super::{libraries, symbols, text};
use crate::abi::{NOTE, Symbol};

/// The start of the loader's `link_map`.
#[repr(C)]
pub struct LinkMap {
    bias: usize,
    path: *const c_char,
    dynamic: *const [usize; 2],
}

#[repr(C)]
struct ElfSymbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: usize,
    size: usize,
}

#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical: usize,
    file_size: usize,
    size: usize,
    alignment: usize,
}

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
const LA_SER_ORIG: c_uint = 1;

/// Accepts the loader's first version of the interface, or with 0 asks to be dropped.
#[unsafe(no_mangle)]
pub extern "C" fn la_version(_: c_uint) -> c_uint {
    system::start().map_or(0, |()| 1)
}

/// Names the stand-in for a library that is asked for, by any path.
///
/// # Safety
///
/// Only the loader may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objsearch(path: *const c_char, _: *mut usize, stage: c_uint) -> *const c_char {
    // SAFETY: the loader passes a string.
    let library = library_of(unsafe { CStr::from_ptr(path) }).and_then(|number| libraries().get(number));
    library.filter(|it| stage == LA_SER_ORIG && it.stand_in != 0).map_or(path, |it| text(it.stand_in).as_ptr())
}

/// Diverts the symbols of a library that has just been mapped.
///
/// # Safety
///
/// Only the loader may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objopen(map: &LinkMap, _: isize, _: *mut usize) -> c_uint {
    // SAFETY: the loader has checked the tables that we read, and no code of the library has run.
    unsafe {
        if let Some(library) = library_of(CStr::from_ptr(map.path)) {
            map.divert(library as u32);
        }
    }
    0
}

/// The loader's cookie for a library is its `link_map`.
#[unsafe(no_mangle)]
pub extern "C" fn la_objclose(cookie: &usize) -> c_uint {
    slots::release(*cookie);
    0
}

/// The first of the plan's libraries that a path names. The program's own path is empty, and names none.
fn library_of(path: &CStr) -> Option<usize> {
    let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().filter(|name| !name.is_empty())?;
    libraries().iter().position(|library| matches(text(library.pattern).to_bytes(), name))
}

fn matches(pattern: &[u8], name: &[u8]) -> bool {
    let mut parts = pattern.split(|&byte| byte == b'*');
    let Some(rest) = name.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let after = |rest, part| (0..=<[u8]>::len(rest)).find_map(|skipped| rest[skipped..].strip_prefix(part));
    parts.try_fold(rest, after).is_some_and(|rest| rest.ends_with(last))
}

impl LinkMap {
    unsafe fn table<T>(&self, tag: usize) -> Option<*mut T> {
        // SAFETY: the dynamic section ends with a tag of 0.
        let entries = (0..).map(|index| unsafe { *self.dynamic.add(index) });
        let [_, address] = entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag)?;
        // The loader has added the bias only if the section is writable.
        Some(if address < self.bias { address + self.bias } else { address } as *mut T)
    }

    /// The entries of the symbol table that may have this hash.
    unsafe fn candidates(&self, gnu: Option<*mut u32>, hash: u32) -> core::ops::Range<usize> {
        // SAFETY: these are the layouts of the two kinds of hash table.
        unsafe {
            let Some(table) = gnu else { return 0..self.table::<u32>(DT_HASH).map_or(0, |it| *it.add(1) as usize) };
            let [bucket_count, first, filter_words] = [0, 1, 2].map(|index| *table.add(index) as usize);
            let buckets = table.add(4 + 2 * filter_words);
            let start = (hash as usize).checked_rem(bucket_count).map_or(0, |bucket| *buckets.add(bucket) as usize);
            if start == 0 || start < first {
                return 0..0;
            }
            let last = (start..usize::MAX).find(|index| *buckets.add(bucket_count + index - first) & 1 == 1);
            start..last.map_or(0, |last| last + 1)
        }
    }

    /// Gives the segment that holds `address` a protection, or for `None` its own.
    unsafe fn protect(&self, address: usize, protection: Option<u64>) -> Option<()> {
        let mut info = [0; 4];
        let header = (system::dladdr(address as *const c_void, &mut info) != 0).then_some(info[1])?;
        // SAFETY: a library starts with its ELF header, which says where its program headers are.
        unsafe {
            let (offset, count) = (*((header + 0x20) as *const usize), *((header + 0x38) as *const u16));
            let segments = core::slice::from_raw_parts((header + offset) as *const Segment, count.into());
            let holds = |it: &&Segment| it.kind == 1 && address.wrapping_sub(self.bias + it.address) < it.size;
            let segment = segments.iter().find(holds)?;
            // ELF has read, write and execute in the other order.
            let own = segment.flags.reverse_bits() >> 29;
            let (start, end) = ((self.bias + segment.address) & !0xfff, self.bias + segment.address + segment.size);
            let arguments = [start as u64, (end - start) as u64, protection.unwrap_or(own.into())];
            system::call(number::MPROTECT, arguments).ok().map(drop)
        }
    }

    unsafe fn divert(&self, library: u32) -> Option<()> {
        // SAFETY: the tables are the loader's, and an entry is written only while its segment is writable.
        unsafe {
            let (table, names) = (self.table::<ElfSymbol>(DT_SYMTAB)?, self.table::<c_char>(DT_STRTAB)?);
            let (gnu, mut is_writable) = (self.table(DT_GNU_HASH), false);
            let wanted = (0..).zip(symbols()).filter(|(_, symbol)| symbol.libraries >> library & 1 == 1);
            for (symbol, &Symbol { name, hash, action, .. }) in wanted {
                for entry in self.candidates(gnu, hash).map(|index| table.add(index)) {
                    let kind = (*entry).info & 0xf;
                    let is_function = matches!(kind, STT_FUNC | STT_GNU_IFUNC) && (*entry).section != 0;
                    if !is_function || CStr::from_ptr(names.add((*entry).name as usize)) != text(name) {
                        continue;
                    }
                    let (owner, address) = (core::ptr::from_ref(self) as usize, self.bias.wrapping_add((*entry).value));
                    let definition = Definition { symbol, library, owner, address, is_resolver: kind == STT_GNU_IFUNC };
                    let Some(thunk) = slots::claim(definition).filter(|_| action != NOTE) else { continue };
                    if !is_writable && self.protect(table as usize, Some(READ_WRITE)).is_none() {
                        system::warn(&[b"cannot attach to ", CStr::from_ptr(self.path).to_bytes()]);
                        return None;
                    }
                    is_writable = true;
                    (*entry).value = thunk.wrapping_sub(self.bias);
                    (*entry).info = (*entry).info & 0xf0 | STT_FUNC;
                }
            }
            is_writable.then(|| self.protect(table as usize, None))?
        }
    }
}
