use std::io::Cursor;

use super::*;

const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream\n";
const ROWS: &str = "\
7,10:00:00.000001,allocate,0x7f00a0,25165824,0x0
7,10:00:00.000002,allocate,0x7f00b0,1000,0x55d3
7,10:00:00.000003,free,0x7f00a0,25165824,0x0
7,10:00:00.000004,allocate,0x7f00a0,4096,0x55d3
";

/// Each event's size, slot and stream, with the totals.
type Reading = (Vec<(u64, u32, u32)>, Totals);

fn read(bytes: impl Into<Vec<u8>>) -> Result<Reading> {
    let mut log = Log::new(crate::input::decode(Cursor::new(bytes.into()))?)?;
    let mut events = Vec::new();
    while let Some(event) = log.next_event()? {
        events.push((event.bytes, event.slot, event.stream));
    }
    Ok((events, log.totals))
}

fn rows(rows: &str) -> Reading {
    read(format!("{HEADER}{rows}")).unwrap()
}

fn error(text: &str) -> String {
    format!("{:#}", read(text).unwrap_err())
}

#[test]
fn addresses_become_slots_that_are_used_again() {
    let (events, totals) = rows(ROWS);
    assert_eq!(events, [(25165824, 0, 0), (1000, 1, 1), (0, 0, 0), (4096, 0, 1)]);
    assert_eq!(totals.peak_live_bytes, 25165824 + 1024);
    assert_eq!(totals.live_bytes, 1024 + 4096);
    assert_eq!((totals.allocations, totals.frees, totals.streams), (3, 1, 2));
}

#[test]
fn a_log_saved_again_by_other_programs_reads_the_same() {
    let clean = format!("{HEADER}{ROWS}");
    let each_line = |change: &dyn Fn(&str) -> String| -> String {
        clean.lines().map(|line| change(line) + "\n").collect()
    };
    let texts = [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', "\n\n,,,,,\n"),
        clean.replace(',', "\t"),
        clean.replace(',', " , "),
        clean.replace(',', ";").replace('.', ","),
        clean.replace(',', ";").replace("25165824", "25.165.824,00"),
        clean.replace("25165824", "\"25,165,824\"").replace("1000,", "\"1,000\","),
        clean.replace("4096", "4096.0"),
        clean.replace("4096", "4.09600E+03"),
        clean.replace("\n7,", "\n#N/A,"),
        format!("{clean}#7,t,allocate,0x9,8,0\n#END\n"),
        clean.replace("10:00:00.00000", "00:00."),
        clean.to_uppercase(),
        clean.trim_end().to_owned(),
        format!("\u{feff}{clean}"),
        format!("sep=,\nNightly run,,,,,\n\n{clean}# done\n{HEADER}"),
        each_line(&|line| format!("\"{}\"", line.replace(',', "\",\""))),
        each_line(&|line| format!("note,{line},,")),
        each_line(&|line| format!("{line},\"two\nlines\"")).replacen("\"two\nlines\"", "Note", 1),
        each_line(&|line| line.rsplit(',').collect::<Vec<_>>().join(",")),
        each_line(&|line| line.split_once(',').unwrap().1.to_owned()),
    ];
    for text in texts {
        assert_eq!(read(text.as_str()).expect(&text), rows(ROWS), "{text}");
    }
    let with_mark = format!("\u{feff}{clean}");
    let utf16: Vec<u8> = with_mark.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf16).unwrap(), rows(ROWS));
}

#[test]
fn every_spelling_of_the_default_stream_is_one_stream() {
    let (events, totals) = rows(
        "1,t,allocate,0x1,8,0\n2,t,allocate,0x2,8,0x0\n3,t,allocate,0x3,8,(nil)\n4,t,allocate,0x4,8,0x1\n",
    );
    assert!(events.iter().all(|&(_, _, stream)| stream == 0));
    assert_eq!((events.len(), totals.streams), (4, 1));
}

#[test]
fn the_per_thread_stream_is_a_different_stream_in_each_thread() {
    let (events, _) =
        rows("1,t,allocate,0x10,8,0x2\n2,t,allocate,0x20,8,0x2\n1,t,free,0x10,8,0x2\n");
    assert_eq!(events, [(8, 0, 0), (8, 1, 1), (0, 0, 0)]);
}

#[test]
fn failures_empty_blocks_and_older_blocks_are_counted_and_not_replayed() {
    let (events, totals) = rows(
        "1,t,allocate failure,(nil),999999999999,0\n\
         1,t,allocate failure,0x0,18446744073709551612,0x0\n\
         1,t,allocate,(nil),0,0\n\
         1,t,free,(nil),0,0\n\
         1,t,free,0x500,4096,0\n\
         1,t,allocate,0x500,256,0\n",
    );
    assert_eq!(events, [(256, 0, 0)]);
    assert_eq!((totals.failed_allocations, totals.unmatched_frees), (2, 1));
    assert_eq!(totals.first_unmatched_line, Some(6));
}

#[test]
fn a_last_line_cut_anywhere_keeps_the_rows_before_it() {
    let last = "7,10:00:00.000005,allocate,0x7f00c0,512,0x";
    for length in 1..=last.len() {
        let (events, totals) = rows(&format!("{ROWS}{}", &last[..length]));
        if last[..length].ends_with(",512,0") {
            assert_eq!(events.len(), 5, "this cut leaves a whole row");
        } else {
            assert_eq!((events, totals.cut_off_line), (rows(ROWS).0, Some(6)));
        }
    }
}

#[test]
fn a_malformed_row_is_refused_with_its_line_and_cause() {
    for (row, cause) in [
        ("7,t,allocate,0x9\n", "this row has 4"),
        ("7,t,allocate,0x9,1,024,0\n", "this row has 7"),
        ("nonsense", "this row has 1"),
        ("7,t,resize,0x9,8,0", "Action \"resize\""),
        ("7,t,\x1b[2J,0x9,8,0", "Action \"\\u{1b}[2J\""),
        ("7,t,allocate,here,8,0", "Pointer \"here\""),
        ("7,t,allocate,0x9,8,main", "Stream \"main\""),
        ("7,t,allocate,0x9,-4,0", "Size \"-4\" is not a whole number"),
        ("7,t,allocate,0x9,1.5,0", "not a whole number"),
        ("7,t,allocate,0x9,\"12\n34\",0", "not a whole number"),
        ("7,t,allocate,0x9,,0", "not a whole number"),
        ("7,t,allocate,0x9,256.000,0", "could be 256 or 256000"),
        ("7,t,allocate,0x9,1.07374E+11,0", "scientific notation"),
        ("7,t,allocate,0x9,99999999999999999999,0", "64 bits"),
        ("7,t,allocate,0x9,18446744073709551612,0", "overflow"),
        ("7,t,allocate,0x7f00b0,8,0", "live since line 3"),
        ("7,t,free,0x7f00b0,2000,0", "line 3 allocated 1000"),
        ("7,\"t,allocate,0x9,8,0\n7,t,free,0x9,8,0\n", "never closed"),
    ] {
        for ending in ["\n", "\r\n", "\r"] {
            let message = error(&format!("{HEADER}{ROWS}{row}").replace('\n', ending));
            assert!(message.starts_with("line 6: ") && message.contains(cause), "{message}");
        }
    }
}

#[test]
fn a_file_that_is_not_a_log_says_what_is_missing() {
    assert_eq!(error(""), "the file is empty");
    assert!(error(ROWS).starts_with("line 1: expected the header"));
    assert!(error(&format!("{ROWS}{HEADER}")).starts_with("line 1: expected the header"));
    assert!(
        error(&format!("Thread,Time,Action,Pointer,Bytes,Stream\n{ROWS}"))
            .contains("no Size column")
    );
    assert!(error("Size,Action,Pointer,Size,Stream\n").contains("two Size columns"));
    assert!(error(&"x".repeat(1 << 20)).contains("longer than"));
}

#[test]
fn a_compressed_log_that_is_cut_short_is_an_error() {
    let whole = include_bytes!("../../../benches/traces/table_ops.csv.xz");
    assert_eq!(read(*whole).unwrap().0.len(), 8698);
    let message = format!("{:#}", read(&whole[..whole.len() / 2]).unwrap_err());
    assert!(message.contains("cannot read the file"), "{message}");
}

#[test]
fn a_log_past_a_limit_is_refused_on_the_line_that_passes_it() {
    let refusal = |nearly_fill: fn(&mut Log)| {
        let text = crate::input::decode(Cursor::new(format!("{HEADER}{ROWS}"))).unwrap();
        let mut log = Log::new(text).unwrap();
        nearly_fill(&mut log);
        log.next_event().unwrap();
        format!("{:#}", log.next_event().unwrap_err())
    };
    assert_eq!(
        refusal(|log| log.totals.streams = MOST_STREAMS - 1),
        "line 3: the log has more than 2000000 streams"
    );
    let all_but_one = |log: &mut Log| {
        let block = |address| (address, Block { slot: 0, size: 1, line: 1 });
        log.live.extend((1..MOST_LIVE_BLOCKS as u64).map(block));
    };
    assert_eq!(refusal(all_but_one), "line 3: more than 5000000 blocks are live");
}
