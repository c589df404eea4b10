use super::format::{Kind, Reader};
use super::{Recording, stacks};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

fn read(path: &Path) -> Vec<(Kind, Vec<u64>)> {
    let bytes = std::fs::read(path).unwrap();
    let (mut reader, mut records) = (Reader::new(bytes.as_slice()).unwrap(), Vec::new());
    while let Some(record) = reader.next_record().unwrap() {
        records.push((record.kind, record.numbers.to_vec()));
        if record.kind == Kind::Cut {
            break;
        }
    }
    records
}

fn of_kind(records: &[(Kind, Vec<u64>)], wanted: Kind) -> Vec<&[u64]> {
    records.iter().filter(|(kind, _)| *kind == wanted).map(|(_, numbers)| &numbers[..]).collect()
}

#[test]
fn every_record_is_in_the_file_at_once_and_each_stack_only_once() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    let recording = Recording::create(&path, "device 0").unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let recording = &recording;
            scope.spawn(move || {
                (0..3000).for_each(|key| recording.allocated(key * 4 + thread, 7, 0))
            });
        }
    });
    let records = read(&path);
    let allocations = of_kind(&records, Kind::Allocation);
    assert!(allocations.is_sorted_by_key(|numbers| numbers[0]));
    let mut keys: Vec<_> = allocations.iter().map(|numbers| numbers[1]).collect();
    keys.sort_unstable();
    assert!(keys.into_iter().eq(0..12_000));
    // A library that another test loads makes the stack new again.
    assert!((1..10).contains(&of_kind(&records, Kind::Stack).len()));
}

#[test]
fn a_refused_free_is_struck_out_even_after_the_file_has_grown() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    let recording = Recording::create(&path, "device 0").unwrap();
    let refused = recording.freed(1);
    (0..1000).for_each(|_| recording.change_held(1));
    recording.freed(2);
    recording.not_freed(refused);
    let records = read(&path);
    assert!(matches!(of_kind(&records, Kind::Free)[..], [[_, 2]]));
    assert!(matches!(of_kind(&records, Kind::Held).last(), Some([_, 1000])));
}

#[test]
fn a_recording_whose_file_is_replaced_ends_and_leaves_the_new_one_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (path, kept) = (folder.path().join("a"), folder.path().join("b"));
    let old = Recording::create(&path, "old").unwrap();
    std::fs::hard_link(&path, &kept).unwrap();
    let _new = Recording::create(&path, "new").unwrap();
    (0..1000).for_each(|_| old.change_held(1));
    assert_eq!(read(&kept).last().unwrap().0, Kind::Cut);
    assert_eq!(read(&path).len(), 1);
}

#[test]
fn each_level_of_recursion_is_one_frame_up_to_the_limit() {
    #[inline(never)]
    fn depth_at(levels: usize) -> usize {
        let depth =
            if levels == 0 { stacks::current().frames.len() / 2 } else { depth_at(levels - 1) };
        std::hint::black_box(depth)
    }
    assert_eq!(depth_at(100), depth_at(0) + 100);
    assert_eq!(depth_at(2000), 512);
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_leaves_its_parents_recording_alone_and_can_make_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let (parents, childs) = (folder.path().join("a"), folder.path().join("b"));
    let recording = Recording::create(&parents, "host").unwrap();
    let is_over = AtomicBool::new(false);
    let statuses = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                stacks::current();
            }
        });
        // SAFETY: each child records and leaves, and the alarm ends one that is stuck.
        let statuses = [(); 5].map(|()| unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                libc::alarm(60);
                recording.allocated(1, 1, 0);
                let own = Recording::create(&childs, "host").map(|own| own.allocated(2, 2, 0));
                libc::_exit(own.is_err().into());
            }
            libc::waitpid(child, &mut status, 0);
            status
        });
        is_over.store(true, Relaxed);
        statuses
    });
    assert_eq!(statuses, [0; 5]);
    assert_eq!(read(&parents).len(), 1);
    assert!(matches!(of_kind(&read(&childs), Kind::Allocation)[..], [[_, 2, 2, ..]]));
}
