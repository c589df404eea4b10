use super::*;

fn bytes_of_a_million(text: &str) -> Reading<Option<usize>> {
    Size::parse(text)?.of(1_000_000)
}

#[test]
fn sizes_take_decimal_and_binary_units() {
    for (text, bytes) in [
        ("0", 0),
        ("0.0", 0),
        ("-0", 0),
        ("1", 1),
        ("+1", 1),
        ("1.0 B", 1),
        ("1500.6", 1501),
        ("2e9", 2_000_000_000),
        ("1_000_000", 1_000_000),
        ("9007199254740993", (1 << 53) + 1),
        ("9007199254740993 b", (1 << 53) + 1),
        (" 1.005\tKB\n", 1005),
        (".5kb", 500),
        ("1e3 kib", 1_024_000),
        ("2GiB", 2 << 30),
        ("16Gi", 16 << 30),
        ("10EB", 10usize.pow(19)),
        ("1e-12 ZB", 1_000_000_000),
        ("0 YiB", 0),
    ] {
        assert_eq!(Size::parse(text), Ok(Size::Bytes(bytes)), "{text}");
    }
}

#[test]
fn fractions_and_percentages_are_shares_and_are_not_rounded() {
    for (text, bytes) in [
        ("0.8", 800_000),
        (".25", 250_000),
        ("1e-3", 1000),
        ("1.0", 1_000_000),
        ("0.4%", 4000),
        ("12.5 %", 125_000),
        ("150%", 1_500_000),
        ("0%", 0),
    ] {
        assert_eq!(bytes_of_a_million(text), Ok(Some(bytes)), "{text}");
        assert_eq!(Size::parse(text).unwrap().of(0), Err(Refusal::NoWhole), "{text}");
    }
}

#[test]
fn only_zero_is_zero_and_only_a_word_is_no_bound() {
    for text in ["1e-30%", "1e-300", "0.4 B"] {
        assert_eq!(bytes_of_a_million(text), Ok(Some(1)), "{text}");
    }
    assert_eq!(["None", "unlimited"].map(bytes_of_a_million), [Ok(None); 2]);
}

#[test]
fn a_bad_size_is_refused_with_its_cause() {
    let cases: [(&[&str], _); 5] = [
        (&["1g", "512 M", "0.5k"], Refusal::AmbiguousUnit),
        (&["1,5gb", "1,000"], Refusal::AmbiguousComma),
        (&["-1", "-1%", "-0.5"], Refusal::Negative),
        (&["16eib", "1e30", "1e999", "1e30%", "1zb", "99999999999999999999"], Refusal::TooLarge),
        (&["", "1ib", "gib", "nan", "inf", "off", "1 0", "%", "_1", "1__0"], Refusal::NotASize),
    ];
    for (texts, cause) in cases {
        texts.iter().for_each(|text| assert_eq!(bytes_of_a_million(text), Err(cause), "{text}"));
    }
}

#[test]
fn a_bare_duration_is_seconds_and_zero_is_not_off() {
    for (text, time) in [
        ("2", 2_000_000_000),
        ("0", 0),
        ("1e-05", 10_000),
        ("1.5 MS", 1_500_000),
        ("1.4ns", 1),
        ("3\u{b5}s", 3000),
        ("3\u{3bc}s", 3000),
        ("1_000us", 1_000_000),
        ("1m", 60_000_000_000),
        ("0.5 min", 30_000_000_000),
        ("1m 30s", 90_000_000_000),
        ("1d", 86_400_000_000_000),
        ("1e300 h", i64::MAX),
        ("n/a", -1),
        ("None", -1),
    ] {
        assert_eq!(duration(text).map(nanoseconds), Ok(time), "{text}");
    }
    assert_eq!(duration("-1s"), Err(Refusal::Negative));
    for text in ["", "soon", "nan", "5%", "1 30s", "1m30", "1 parsec"] {
        assert_eq!(duration(text), Err(Refusal::NotADuration), "{text}");
    }
}

#[test]
fn a_switch_is_a_word_or_an_integer() {
    assert_eq!([" On", "TRUE", "yes", "1", "-2"].map(switch), [Ok(true); 5]);
    assert_eq!(["off", "False", "no", "0", "none"].map(switch), [Ok(false); 5]);
    assert_eq!(["", "maybe", "0.5"].map(switch), [Err(Refusal::NotASwitch); 3]);
}
