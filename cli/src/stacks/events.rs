//! Plays one recording into a part of a report.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashMap;
use weir::record::format::{Kind, Reader};

use super::binary::Identity;
use super::names::Names;
use crate::profile::{Block, Failure, Part, StackId, Stacks, Stream, When};

/// No address space is this large, so only damage gives such a block or such a place in a file.
const IMPOSSIBLE: u64 = 1 << 52;

/// `start` is when the recording began, on the report's clock.
pub fn read(
    mut records: Reader<impl Read>,
    mut part: Part,
    start: u64,
    names: &mut Names,
    stacks: &mut Stacks,
) -> Result<Part> {
    let mut binaries = FxHashMap::default();
    let mut known_stacks = FxHashMap::<u64, StackId>::default();
    let mut streams = FxHashMap::<u64, Stream>::default();
    let mut releases = Releases::default();
    let mut position = 0;
    while let Some(record) = records.next_record()? {
        position += 1;
        let at = |time: u64| When { nanoseconds: start.saturating_add(time), position };
        let unknown = || format!("record {position} has a stack that no earlier one describes");
        let stack = |id| known_stacks.get(&id).copied().with_context(unknown);
        match (record.kind, record.numbers) {
            (Kind::Module, &[id, size, modified, ..]) => {
                let (path, build_id) = record.texts();
                let path = Path::new(OsStr::from_bytes(path)).into();
                let identity = Identity { path, build_id: build_id.into(), size, modified };
                binaries.insert(id, names.binary(identity));
            }
            (Kind::Stack, &[id, ref frames @ ..]) => {
                let calls = frames.as_chunks().0.iter();
                let calls = calls.map(|&[module, address]| {
                    (binaries.get(&module).copied().filter(|_| address < IMPOSSIBLE), address)
                });
                known_stacks.insert(id, names.stack(calls, stacks));
            }
            (Kind::Allocation, &[time, key, bytes, handle, id, ..]) if bytes < IMPOSSIBLE => {
                releases.catch_up(&mut part);
                let stream =
                    *streams.entry(handle).or_insert_with(|| part.stream(&name_of(handle)));
                let allocated = Some(at(time));
                part.allocate(key, Block { bytes, stream, stack: stack(id)?, allocated });
            }
            (Kind::Failure, &[time, bytes, id, ..]) => {
                releases.catch_up(&mut part);
                let message = String::from_utf8_lossy(record.text).into();
                part.fail(Failure { bytes, stack: stack(id)?, message }, at(time));
            }
            (Kind::Free | Kind::Loss | Kind::Held, &[time, number, ..]) => {
                releases.add((record.kind, number, at(time)), &mut part);
            }
            (Kind::Cut, _) => {
                part.notes.push(
                    "This recording ends before its process did, so a block that seems never to \
                     be freed may have been freed later."
                        .into(),
                );
                break;
            }
            (Kind::Void, _) => {}
            (kind, _) => bail!("record {position} is not a valid {kind:?}"),
        }
    }
    releases.finish(&mut part);
    Ok(part)
}

fn name_of(stream: u64) -> String {
    match stream {
        0 | 1 => "default".into(),
        2 => "per-thread default".into(),
        handle => format!("{handle:#x}"),
    }
}

/// A free, a loss or a change of the held bytes, with its key or its bytes.
type Release = (Kind, u64, When);

/// Many programs end with `cudaDeviceReset`, which must not hide their leaks. So all that follows
/// a loss waits until the program is seen to go on.
#[derive(Default)]
struct Releases {
    waiting: Vec<Release>,
    lost: u64,
}

impl Releases {
    fn add(&mut self, release: Release, part: &mut Part) {
        if release.0 == Kind::Loss || !self.waiting.is_empty() {
            self.waiting.push(release);
        } else {
            self.apply(release, part);
        }
    }

    fn apply(&mut self, (kind, number, when): Release, part: &mut Part) {
        match kind {
            Kind::Held => part.hold(number, when),
            _ => self.lost += u64::from(part.free(number, when) && kind == Kind::Loss),
        }
    }

    fn catch_up(&mut self, part: &mut Part) {
        std::mem::take(&mut self.waiting).into_iter().for_each(|it| self.apply(it, part));
    }

    fn finish(mut self, part: &mut Part) {
        self.waiting.retain(|release| release.0 == Kind::Free);
        self.catch_up(part);
        if self.lost > 0 {
            part.notes.push(format!(
                "The program reset the device or destroyed a context, and then went on. The {} \
                 block(s) that this released count as freed.",
                self.lost
            ));
        }
    }
}
