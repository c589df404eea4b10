//! Allocation logs. What the reader accepts must be a history that can be replayed.
#![no_main]
#![allow(dead_code)]

#[path = "../../../cli/src/input.rs"]
mod input;
#[path = "../../../cli/src/log/mod.rs"]
mod log;

use std::collections::HashMap;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = input::decode(std::io::Cursor::new(input.to_vec())) else { return };
    let Ok(mut log) = log::Log::new(text) else { return };
    let (mut live, mut line) = (HashMap::new(), 0);
    while let Ok(Some(event)) = log.next_event() {
        assert!(event.line > line && event.stream < log.totals.streams);
        line = event.line;
        match event.bytes {
            0 => assert!(live.remove(&event.slot).is_some()),
            bytes => assert!(live.insert(event.slot, bytes.next_multiple_of(256)).is_none()),
        }
        assert_eq!(log.totals.live_bytes, live.values().sum::<u64>());
        assert!(log.totals.live_bytes <= log.totals.peak_live_bytes);
    }
});
