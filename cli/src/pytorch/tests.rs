use std::io::{Cursor, Read};

use super::*;
use crate::input::decode;

#[test]
fn a_damaged_snapshot_gives_an_error_or_events_that_can_be_replayed() {
    let sample = include_bytes!("../../tests/samples/pytorch-2.11-expandable-wrapped.pickle.gz");
    let mut whole = Vec::new();
    decode(&sample[..]).unwrap().read_to_end(&mut whole).unwrap();
    let (mut accepted, mut refused) = (0, 0);
    for place in (0..whole.len()).step_by(37) {
        let mut damaged = whole.clone();
        damaged[place] ^= 1 << (place % 8);
        let input = decode(Cursor::new(damaged)).unwrap();
        let Ok(devices) = read(input, &mut Stacks::default(), &mut Progress::new()) else {
            refused += 1;
            continue;
        };
        accepted += 1;
        for mut device in devices {
            let mut live = std::collections::HashSet::new();
            let check = |event: &crate::log::Event| {
                assert!(if event.bytes == 0 {
                    live.remove(&event.slot)
                } else {
                    live.insert(event.slot)
                });
                assert!(event.stream < device.totals.streams);
                Ok(())
            };
            device.recording.for_each(check).unwrap();
        }
    }
    assert!(accepted > 0 && refused > 0);
}
