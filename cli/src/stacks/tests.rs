use std::fs::File;
use std::path::Path;

use weir::record::Recording;

use super::*;

fn record(path: &Path, events: impl FnOnce(&Recording)) {
    events(&Recording::create(path, "device 0").unwrap());
}

fn part_after(events: impl FnOnce(&Recording)) -> (Part, Profile) {
    let (file, mut profile) = (tempfile::NamedTempFile::new().unwrap(), Profile::default());
    record(file.path(), events);
    (load(input::open(file.path()).unwrap(), &mut profile).unwrap(), profile)
}

#[test]
fn a_rust_program_shows_its_own_frames_and_none_of_weirs() {
    #[allow(unsafe_code, reason = "this crate is called weir too, so the name must not say so")]
    #[unsafe(no_mangle)]
    fn a_programs_own(recording: &Recording) -> u32 {
        (recording.allocated(1, 256, 0), line!()).1
    }
    let mut line = 0;
    let (part, profile) = part_after(|recording| line = a_programs_own(recording));
    let (stack, _) = part.traffic().next().unwrap();
    let frame = profile.stacks.frame(profile.stacks.frames_of(stack)[0]);
    assert!(frame.function.ends_with("a_programs_own"), "{frame:?}");
    assert_eq!((frame.file.ends_with("stacks/tests.rs"), frame.line), (true, line));
}

#[test]
fn a_reset_frees_its_blocks_only_if_the_program_goes_on() {
    let round = |recording: &Recording| {
        recording.change_held(4096);
        recording.allocated(1, 1024, 0);
        recording.allocated(2, 256, 5);
        recording.lost(1);
        recording.freed(2);
        recording.change_held(-4096);
    };
    let (once, _) = part_after(round);
    assert_eq!((once.live().latest(), once.held().unwrap().latest()), (1024, 4096));
    assert!(once.notes.is_empty());
    let (twice, _) = part_after(|recording| (0..2).for_each(|_| round(recording)));
    assert_eq!((twice.peak().live_bytes, twice.live().latest(), twice.frees()), (1280, 1024, 3));
    assert!(twice.notes[0].contains("The 1 block(s)"));
}

#[test]
fn a_shortened_recording_gives_what_it_has_and_says_so() {
    let file = tempfile::NamedTempFile::new().unwrap();
    record(file.path(), |recording| (1..=100).for_each(|held| recording.change_held(held)));
    File::options().write(true).open(file.path()).unwrap().set_len(1001).unwrap();
    let part = load(input::open(file.path()).unwrap(), &mut Profile::default()).unwrap();
    assert!((1..5050).contains(&part.held().unwrap().latest()));
    assert!(part.notes[0].contains("ends before its process did"));
}

#[test]
fn damage_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let cause = || {
        let loaded = load(input::open(file.path()).unwrap(), &mut Profile::default());
        loaded.err().unwrap().to_string()
    };
    record(file.path(), |recording| recording.allocated(1, usize::MAX, 0));
    assert!(cause().ends_with("is not a valid Allocation"));
    File::options().write(true).open(file.path()).unwrap().set_len(5).unwrap();
    assert_eq!(cause(), "not a recording of version 1");
}

#[test]
fn an_unreadable_recording_costs_a_run_only_that_part() {
    let folder = tempfile::tempdir().unwrap();
    record(&folder.path().join("a"), |recording| recording.ran_out(512, "full"));
    record(&folder.path().join("unused"), |recording| recording.change_held(0));
    std::fs::write(folder.path().join("b"), b"\x9dstacks9 from the future").unwrap();
    let mut profile = Profile::default();
    load_all(folder.path(), &Run { began: 0, end: None }, &mut profile).unwrap();
    let [part] = &profile.parts[..] else { panic!("{} parts", profile.parts.len()) };
    assert_eq!(part.failures().0[0].0.message, "full");
    assert!(profile.notes[0].contains("not a recording of version 1"));
}
