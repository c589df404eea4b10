//! The names and source lines in one program's or library's file.

use std::fmt::Write;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use anyhow::{Result, anyhow, ensure};
use object::{Object, ReadCache};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// A file as the recorded process found it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    pub path: PathBuf,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
    pub size: u64,
    pub modified: u64,
}

/// A function, and the place in it that makes a call.
#[derive(Default)]
pub struct Place {
    pub function: Option<String>,
    pub source: Option<(String, u32)>,
}

pub struct Binary(Loader);

impl Binary {
    /// Refuses a file that has changed, whose names would be wrong.
    pub fn open(identity: &Identity) -> Result<Self> {
        let Identity { path, build_id, size, modified } = identity;
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), "it is not a file");
        let contents = ReadCache::new(File::open(path)?);
        let file = object::File::parse(&contents)?;
        let is_same = match build_id.as_slice() {
            [] => (metadata.size(), metadata.mtime().cast_unsigned()) == (*size, *modified),
            id => file.build_id()? == Some(id),
        };
        ensure!(is_same, "it has changed since it was loaded");
        let apart = || by_build_id(build_id).or_else(|| by_link(path, file.gnu_debuglink().ok()??));
        let apart = (!file.has_debug_symbols()).then(apart).flatten();
        let loader = apart.and_then(|apart| Loader::new(apart).ok());
        loader.map_or_else(|| Loader::new(path), Ok).map(Self).map_err(|cause| anyhow!("{cause}"))
    }

    /// The inlined functions at an address, innermost first, and then the one that has them.
    pub fn places(&self, address: u64) -> Vec<Place> {
        let mut found = Vec::new();
        if let Ok(mut frames) = self.0.find_frames(address) {
            while let Ok(Some(frame)) = frames.next() {
                let name = frame.function.and_then(|it| it.raw_name().ok().map(String::from));
                let source = frame.location.and_then(|it| Some((it.file?.into(), it.line?)));
                found.push(Place { function: name, source });
            }
        }
        // GCC describes a local C++ function without its scope, which only the symbol has.
        let mut outer = found.pop().unwrap_or_default();
        if let Some(symbol) = self.0.find_symbol(address)
            && outer.function.as_ref().is_none_or(|name| is_mangled(symbol) && !is_mangled(name))
        {
            outer.function = Some(symbol.into());
        }
        found.push(outer);
        found.iter_mut().flat_map(|it| &mut it.function).for_each(|name| *name = demangled(name));
        found
    }
}

fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}

/// The parts and copies that a compiler makes of a function all take its name.
fn demangled(name: &str) -> String {
    // A C function named `f` would otherwise be read as the type `float`.
    if !is_mangled(name) {
        return name.split_once('.').filter(|it| !it.0.is_empty()).map_or(name, |it| it.0).into();
    }
    let name = addr2line::demangle_auto(name.into(), None);
    name.split(" [clone ").next().unwrap_or_default().into()
}

/// Where a distribution's packages put debug information.
fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    let mut path = format!("{DEBUG_FOLDER}/.build-id/{first:02x}/");
    rest.iter().try_for_each(|byte| write!(path, "{byte:02x}")).ok()?;
    Some(PathBuf::from(path + ".debug")).filter(|path| path.is_file())
}

/// The file that `objcopy --add-gnu-debuglink` names, in the places where gdb looks for it.
fn by_link(binary: &Path, (name, checksum): (&[u8], u32)) -> Option<PathBuf> {
    let binary = binary.canonicalize().ok()?;
    let folder = binary.parent()?;
    let mirror = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").ok()?);
    let places = [folder.into(), folder.join(".debug"), mirror];
    let is_it = |path: &PathBuf| {
        path.is_file() && fs::read(path).is_ok_and(|bytes| crc32fast::hash(&bytes) == checksum)
    };
    places.into_iter().map(|place| place.join(std::ffi::OsStr::from_bytes(name))).find(is_it)
}
