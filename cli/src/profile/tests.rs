use super::*;

fn at(nanoseconds: u64) -> When {
    When { nanoseconds, position: 0 }
}

fn block(kib: u64, time: u64) -> Block {
    let (stream, stack) = Default::default();
    Block { bytes: kib << 10, stream, stack, allocated: Some(at(time)) }
}

/// Each block's KiB, and when it was freed.
fn listed(part: &Part, moment: &Moment) -> Vec<(u64, Option<u64>)> {
    let blocks = part.blocks_at(moment).into_iter();
    blocks.map(|(block, freed)| (block.bytes >> 10, freed.map(|at| at.nanoseconds))).collect()
}

#[test]
fn the_blocks_of_the_peak_and_of_the_first_and_last_failure_are_known_at_the_end() {
    let failure = |bytes| Failure { bytes, stack: StackId::default(), message: String::new() };
    let mut part = Part::default();
    part.allocate(1, block(1, 10));
    part.fail(failure(100), at(11));
    part.allocate(2, block(8, 20));
    part.fail(failure(200), at(21));
    assert!(part.free(1, at(30)) && part.free(2, at(40)) && !part.free(2, at(41)));
    part.allocate(1, block(4, 50));
    part.fail(failure(300), at(51));
    part.allocate(2, block(2, 60));

    assert_eq!((part.peak().when, part.peak().live_bytes), (at(20), 9 << 10));
    assert_eq!(listed(&part, part.peak()), [(1, Some(30)), (8, Some(40))]);
    let ([(first, then), (last, later)], 3) = part.failures() else { panic!() };
    assert_eq!((first.bytes, listed(&part, then)), (100, vec![(1, Some(30))]));
    assert_eq!((last.bytes, listed(&part, later)), (300, vec![(4, None)]));
    assert_eq!(listed(&part, &part.moment()), [(4, None), (2, None)]);
}

#[test]
fn a_spike_survives_any_length_of_run_and_a_value_lasts_through_a_pause() {
    let mut series = Series::default();
    for (time, bytes) in [(0, 5), (1000, 90), (1001, 7), (1 << 40, 3), (1 << 41, 4)] {
        series.set(at(time), bytes);
    }
    let highest = |time| series.by_time.highest_in(time, time);
    assert_eq!([0, 1 << 39, 3 << 39, u64::MAX].map(highest), [90, 7, 3, 4]);
}

#[test]
fn equal_stacks_are_kept_once() {
    let mut stacks = Stacks::default();
    let [a, b, again] = [1, 2, 1].map(|line| stacks.add_frame("f", "f.cu", line));
    assert_eq!(stacks.add_stack(&[a, b]), stacks.add_stack(&[again, b]));
    assert_ne!(stacks.add_stack(&[a, b]), stacks.add_stack(&[b, a]));
    assert_eq!(stacks.add_stack(&[]), StackId::default());
}
