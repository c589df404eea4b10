//! What `--summary` prints when a process that used CUDA ends.

use crate::blocks::{Block, Kind, blocks};
use crate::process::{self, lock, say};
use crate::settings::SETTINGS;
use bytesize::ByteSize;
use std::cmp::Reverse;
use std::fmt::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const MOST_LISTED: usize = 10;

static PASSED_ON: AtomicU64 = AtomicU64::new(0);
/// Kept only for a summary.
static LEFT_TO_A_RESET: Mutex<Vec<Block>> = Mutex::new(Vec::new());

/// It runs after the exit handlers and the program's static destructors, which may still free.
#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = print;

pub fn note_passed_on() {
    PASSED_ON.fetch_add(1, Relaxed);
}

pub fn note_left_to_a_reset(left: &[Block]) {
    if SETTINGS.summary {
        lock(&LEFT_TO_A_RESET).extend(left);
    }
}

fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

extern "C" fn print() {
    if !process::has_been_served() || !SETTINGS.summary {
        return;
    }
    let (blocks, passed_on) = (blocks(), PASSED_ON.load(Relaxed));
    let [device, ordered, pinned, _] = blocks.served;
    if device + ordered + pinned + passed_on == 0 {
        return;
    }
    let mut left = std::mem::take(&mut *lock(&LEFT_TO_A_RESET));
    left.extend(blocks.all());
    left.retain(|block| block.kind != Kind::Imported);
    left.sort_by_key(|block| (Reverse(block.bytes), block.number));
    let mut text = format!(
        "summary of process {}\n  \
         peak: {} of device memory, {} pinned\n  \
         served: {device} device, {ordered} stream-ordered, {pinned} pinned; passed on: {passed_on}\n  \
         never freed: {} block(s), {}\n",
        std::process::id(),
        size(blocks.on_devices.peak),
        size(blocks.pinned.peak),
        left.len(),
        size(left.iter().map(|block| block.bytes).sum()),
    );
    for &Block { bytes, kind, device, number, .. } in left.iter().take(MOST_LISTED) {
        let place = match kind {
            Kind::Pinned => "pinned".into(),
            Kind::Ordered => format!("stream-ordered on device {device}"),
            _ => format!("on device {device}"),
        };
        let _ = writeln!(text, "    {} {place}, allocation {number}", size(bytes));
    }
    say(&text);
}
