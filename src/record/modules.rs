//! The program and the libraries that are loaded now.
#![allow(unsafe_code)]

use framehop::ExplicitModuleSectionInfo;
use gimli::{BaseAddresses, EhFrameHdr, NativeEndian};
use libc::{Elf64_Phdr, PT_GNU_EH_FRAME, PT_LOAD, PT_NOTE, c_int, c_void, dl_phdr_info};
use std::ffi::{CStr, OsStr};
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A module's memory. It is read only in [`while_unchanged`], with the count that it was found at.
pub type Bytes = &'static [u8];

pub struct Loaded {
    pub addresses: Range<u64>,
    /// What the loader has added to the file's addresses.
    pub bias: u64,
    pub build_id: Vec<u8>,
    name: PathBuf,
    pub tables: ExplicitModuleSectionInfo<Bytes>,
}

fn each(mut visit: impl FnMut(&dl_phdr_info) -> ControlFlow<()>) {
    type Visit<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> ControlFlow<()>;
    unsafe extern "C" fn call(module: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the reference that is made below.
        unsafe { (*visit.cast::<Visit<'_>>())(&*module).is_break().into() }
    }
    let mut visit: Visit<'_> = &mut visit;
    // SAFETY: the reference outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
}

/// Runs `work` under the loader's lock, so that no module goes meanwhile. It is given the count of
/// those that have been loaded and unloaded.
pub fn while_unchanged<T>(work: impl FnOnce(u64) -> T) -> T {
    let (mut work, mut result) = (Some(work), None);
    each(|first| {
        result = work.take().map(|work| work(first.dlpi_adds.wrapping_add(first.dlpi_subs)));
        ControlFlow::Break(())
    });
    result.expect("this code is in a module")
}

/// In order of address.
pub fn all() -> Vec<Loaded> {
    let mut all = Vec::new();
    each(|module| {
        all.extend(Loaded::new(module));
        ControlFlow::Continue(())
    });
    all.sort_unstable_by_key(|module| module.addresses.start);
    all
}

/// Which of [`all`] has an address.
pub fn place_of(address: u64, all: &[Loaded]) -> Option<usize> {
    let place = all.partition_point(|module| module.addresses.end <= address);
    all.get(place)?.addresses.contains(&address).then_some(place)
}

/// A module's segments, whose addresses are those of its file.
struct Segments<'a> {
    headers: &'a [Elf64_Phdr],
    bias: u64,
}

impl Segments<'_> {
    fn of_kind(&self, kind: u32) -> impl Iterator<Item = Range<u64>> {
        let headers = self.headers.iter().filter(move |header| header.p_type == kind);
        headers.map(|header| header.p_vaddr..header.p_vaddr + header.p_memsz)
    }

    /// From an address to the end of the loaded segment that has it.
    fn rest(&self, start: u64) -> Option<Range<u64>> {
        self.of_kind(PT_LOAD).find(|segment| segment.contains(&start)).map(|it| start..it.end)
    }

    fn bytes(&self, range: &Range<u64>) -> Option<Bytes> {
        let length = (range.end.min(self.rest(range.start)?.end) - range.start) as usize;
        let start = std::ptr::with_exposed_provenance(self.bias.wrapping_add(range.start) as usize);
        // SAFETY: the range lies in a loaded segment; see `Bytes`.
        Some(unsafe { std::slice::from_raw_parts(start, length) })
    }

    fn unwind_tables(&self) -> Option<ExplicitModuleSectionInfo<Bytes>> {
        let index = self.of_kind(PT_GNU_EH_FRAME).next()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.start);
        let parsed = EhFrameHdr::new(self.bytes(&index)?, NativeEndian).parse(&bases, 8).ok()?;
        let frames = self.rest(parsed.eh_frame_ptr().direct().ok()?)?;
        Some(ExplicitModuleSectionInfo {
            eh_frame_hdr: self.bytes(&index),
            eh_frame_hdr_svma: Some(index),
            eh_frame: self.bytes(&frames),
            eh_frame_svma: Some(frames),
            ..Default::default()
        })
    }

    fn build_id(&self) -> Option<Bytes> {
        const BUILD_ID: usize = 3;
        self.of_kind(PT_NOTE).find_map(|notes| {
            let mut notes = self.bytes(&notes)?;
            loop {
                let (head, rest) = notes.split_at_checked(12)?;
                let field = |index: usize| u32::from_ne_bytes(head.as_chunks().0[index]) as usize;
                let (name, rest) = rest.split_at_checked(field(0).next_multiple_of(4))?;
                if field(2) == BUILD_ID && name == b"GNU\0" {
                    return rest.get(..field(1));
                }
                notes = rest.get(field(1).next_multiple_of(4)..)?;
            }
        })
    }
}

impl Loaded {
    fn new(module: &dl_phdr_info) -> Option<Self> {
        // SAFETY: the loader gives an array with its length, and a C string.
        let (headers, name) = unsafe {
            let headers = std::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into());
            (headers, CStr::from_ptr(module.dlpi_name))
        };
        let (bias, name) = (module.dlpi_addr, OsStr::from_bytes(name.to_bytes()).into());
        let segments = Segments { headers, bias };
        let (start, end) =
            (segments.of_kind(PT_LOAD).next()?.start, segments.of_kind(PT_LOAD).last()?.end);
        let addresses = bias.wrapping_add(start)..bias.wrapping_add(end);
        let tables = segments.unwind_tables().unwrap_or_default();
        let build_id = segments.build_id().unwrap_or_default().to_vec();
        Some(Self { addresses, bias, build_id, name, tables })
    }

    /// The loader has no name for the program, and keeps a relative one as it was given.
    pub fn path(&self) -> PathBuf {
        let mapped = || file_at(self.addresses.start);
        self.name.is_relative().then(mapped).flatten().unwrap_or_else(|| self.name.clone())
    }
}

fn file_at(address: u64) -> Option<PathBuf> {
    let mappings = std::fs::read("/proc/self/maps").ok()?;
    mappings.split(|&byte| byte == b'\n').find_map(|line| {
        let range = line.split(|&byte| byte == b' ').next()?;
        let (start, end) = str::from_utf8(range).ok()?.split_once('-')?;
        let [start, end] = [start, end].map(|digits| u64::from_str_radix(digits, 16).ok());
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        (start?..end?).contains(&address).then(|| Path::new(OsStr::from_bytes(path)).into())
    })
}
