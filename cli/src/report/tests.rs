//! Pages about profiles that are made here, with stacks that no sample has.

use super::axis::{Axis, byte_ticks};
use super::*;
use crate::profile::{Block, Failure, Part, StackId, When};

const MIB: u64 = 1 << 20;

fn at(nanoseconds: u64) -> When {
    When { nanoseconds, position: 0 }
}

/// Outermost first.
fn stack(profile: &mut Profile, functions: &[impl AsRef<str>]) -> StackId {
    let frame = |name: &_| profile.stacks.add_frame(AsRef::as_ref(name), "/src/app.cu", 7);
    let frames = Vec::from_iter(functions.iter().rev().map(frame));
    profile.stacks.add_stack(&frames)
}

fn allocate(part: &mut Part, key: u64, bytes: u64, stack: StackId) {
    let stream = part.stream("default");
    part.allocate(key, Block { bytes, stream, stack, allocated: Some(at(key)) });
}

/// One live block of 1 MiB for each stack.
fn page_of_stacks(stacks: &[&[&str]]) -> String {
    let (mut profile, mut part) = (Profile::default(), Part::default());
    for (key, functions) in (0..).zip(stacks) {
        allocate(&mut part, key, MIB, stack(&mut profile, functions));
    }
    profile.parts.push(part);
    page_of(&profile)
}

/// The part of a page from a heading to the next.
fn under<'a>(page: &'a str, heading: &str) -> &'a str {
    page.split("<h2>").find(|text| text.starts_with(heading)).unwrap()
}

/// A flame graph's boxes, as each one's row, first byte and label.
fn boxes(text: &str) -> Vec<(u64, u64, &str)> {
    let describe = |element| {
        let element: &str = element;
        let number = |name: &str| -> u64 {
            element.split_once(name).unwrap().1.split('"').next().unwrap().parse().unwrap()
        };
        let title = element.split_once("</title>").unwrap().0;
        ((number(" y=\"") - 71) / 19, number("fg:x=\""), title.rsplit_once(" (").unwrap().0)
    };
    let mut boxes = Vec::from_iter(
        text.split("<g><title>").skip(1).filter(|g| !g.starts_with("all (")).map(describe),
    );
    boxes.sort_unstable();
    boxes
}

#[test]
fn each_moment_shows_the_stacks_that_held_memory_then() {
    let (mut profile, mut part) = (Profile::default(), Part::default());
    let [weights, batch, late] =
        ["weights", "batch", "late"].map(|name| stack(&mut profile, &["main", name, "cudaMalloc"]));
    allocate(&mut part, 1, MIB, weights);
    for key in 2..5 {
        allocate(&mut part, key, key * MIB, batch);
        part.free(key, at(key));
    }
    allocate(&mut part, 5, 2 * MIB, late);
    part.fail(Failure { bytes: 64 * MIB, stack: batch, message: String::new() }, at(6));
    part.free(5, at(7));
    profile.parts.push(part);
    let page = page_of(&profile);

    let peak = [
        (0, 0, "all · 5.00 MiB"),
        (1, 0, "main (app.cu:7) · 5.00 MiB"),
        (2, 0, "batch (app.cu:7) · 4.00 MiB"),
        (2, 4 * MIB, "weights (app.cu:7) · 1.00 MiB"),
    ];
    assert_eq!(boxes(under(&page, "At the peak")), peak);
    let failure = under(&page, "Out of memory");
    assert_eq!(boxes(failure)[2], (2, 0, "late (app.cu:7) · 2.00 MiB"));
    assert!(failure.contains("<b>64.00 MiB</b>") && failure.contains("from <code>batch "));
    assert_eq!(boxes(under(&page, "Never freed"))[2..], [(2, 0, "weights (app.cu:7) · 1.00 MiB")]);
    let busiest = under(&page, "Call sites that").split("<tr>").nth(2).unwrap();
    assert!(
        busiest.contains("<code>batch ")
            && busiest.contains(">3</td><td class=\"number\">9.00 MiB")
    );
}

#[test]
fn the_callers_of_a_wrapper_are_told_apart() {
    let page = page_of_stacks(&[
        &["mesh", "std::make_unique", "Array"],
        &["solve", "Array"],
        &["solve", "Array"],
    ]);
    let rows = Vec::from_iter(under(&page, "Call sites that").split("<tr>").skip(2));
    assert_eq!(rows.len(), 2);
    for (row, caller) in rows.iter().zip(["solve", "mesh"]) {
        assert!(
            row.contains("<code>Array ")
                && row.contains(&format!("called by </span><code>{caller} "))
        );
    }
}

#[test]
fn a_functions_name_stays_text_and_keeps_its_own_box() {
    let names = [
        "<img src=x onerror=\"a\">",
        "</svg><script>",
        "[u8; 4]",
        "# 12",
        "a\nb 5",
        "f(int)",
        "f(long)",
    ];
    let page = page_of_stacks(&Vec::from_iter(names.iter().map(std::slice::from_ref)));
    assert!(!page.contains("<img") && page.matches("<script").count() == 1);
    let labels = boxes(under(&page, "At the peak")).into_iter().skip(1);
    let labels =
        Vec::from_iter(labels.map(|(.., label)| label.trim_end_matches(" (app.cu:7) · 1.00 MiB")));
    let escaped = ["&lt;img src=x onerror=&quot;a&quot;&gt;", "&lt;/svg&gt;&lt;script&gt;"];
    assert_eq!(labels, [escaped[0], escaped[1], "[u8; 4]", "# 12", "a\u{fffd}b 5", "f", "f"]);
}

#[test]
fn a_deep_stack_keeps_both_of_its_ends() {
    let deep = [&["main"], &["again"; 5000][..], &["leaf"]].concat();
    let page = page_of_stacks(&[&deep, &[]]);
    let boxes = boxes(under(&page, "At the peak"));
    assert_eq!(boxes.last(), Some(&(21, MIB, "leaf (app.cu:7) · 1.00 MiB")));
    assert_eq!(boxes[1], (1, 0, "no stack recorded · 1.00 MiB"));
    assert!(page.contains("… 4,982 frames"));
}

#[test]
fn many_parts_with_many_stacks_of_long_names_stay_under_five_megabytes() {
    let mut profile = Profile::default();
    let frames = Vec::from_iter(
        (0..64).map(|n| profile.stacks.add_frame(&"\"".repeat(500), &"&".repeat(500), n)),
    );
    let path = |key: usize| Vec::from_iter((0..30).map(|depth| frames[(key >> (depth / 3)) % 64]));
    let stacks = Vec::from_iter((0..200).map(|key| profile.stacks.add_stack(&path(key))));
    for number in 0..40 {
        let mut part = Part::new(format!("process {number}"));
        (0..)
            .zip(&stacks)
            .for_each(|(key, &stack)| allocate(&mut part, key, MIB + number * 256, stack));
        let failure = Failure { bytes: 1, stack: stacks[0], message: "\"".repeat(5000) };
        (0..3).for_each(|_| part.fail(failure.clone(), at(1000)));
        profile.parts.push(part);
    }
    let page = page_of(&profile);
    assert!(page.len() < 5_000_000, "{}", page.len());
    assert!(page.contains("<h1>process 8</h1>") && page.contains("<td>process 7</td>"));
}

#[test]
fn ticks_are_round_and_share_a_unit() {
    let time = |first, last| {
        let mut part = Part::default();
        part.hold(1, at(first));
        part.advance(at(last));
        Vec::from_iter(Axis::of(&part).ticks().into_iter().map(|tick| tick.1)).join(", ")
    };
    assert_eq!(time(0, 22_200_262_000), "0 s, 5 s, 10 s, 15 s, 20 s");
    assert_eq!(time(1_250_000_000, 1_460_000_000), "1.25 s, 1.30 s, 1.35 s, 1.40 s, 1.45 s");
    assert_eq!(time(0, 1_300_000_000_000), "0 min, 5 min, 10 min, 15 min, 20 min");
    assert_eq!(time(0, 210_000), "0 µs, 50 µs, 100 µs, 150 µs, 200 µs");
    let bytes =
        |highest| Vec::from_iter(byte_ticks(highest).into_iter().map(|tick| tick.1)).join(", ");
    assert_eq!(bytes(1100 * MIB), "0 GiB, 0.25 GiB, 0.5 GiB, 0.75 GiB, 1 GiB, 1.25 GiB");
    assert_eq!(bytes(70 * MIB), "0 MiB, 16 MiB, 32 MiB, 48 MiB, 64 MiB, 80 MiB");
}
