//! Settings, with values as people type them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Duration;

use proptest::prelude::*;
use ucs::alloc::{ALLOC_METHODS, Method};
use ucs::settings::{Count, Entry, Setting, Settings, Size, Value};

static RING_MAX: Setting<Size> = Setting::new("RING_MAX", "1M", "The largest ring.").range("4k", "16M");
static SPINS: Setting<Option<Count>> = Setting::new("SPINS", "10", "Polls before sleep.").range("1", "100");
static SCHEMA: [&dyn Entry; 3] = [&RING_MAX, &SPINS, &ALLOC_METHODS];

#[track_caller]
fn reads<T: Value + PartialEq>(value: T, texts: &[&str]) {
    for text in texts {
        assert_eq!(T::parse(text), Ok(value.clone()), "{text:?}");
    }
}

#[track_caller]
fn refuses<T: Value>(advice: &str, texts: &[&str]) {
    for text in texts {
        let message = T::parse(text).expect_err(text).to_string();
        assert!(message.contains(advice), "{text:?}: {message}");
    }
}

#[test]
fn sizes() {
    reads(Size(65536), &["65536", "64k", "64KB", " 64 KiB\n", "64Ki", "65_536 B", "+64.0k", ".0625m"]);
    reads(Size(3 << 19), &["1.5M", "1.50 mb", "1536k"]);
    reads(Size(102), &["0.1k"]);
    reads(Size(0), &["0", "0k", "0.0"]);
    reads(Size(usize::MAX), &["inf", " INF ", "unlimited"]);
    refuses::<Size>("write 1500", &["1,500", "1,5M"]);
    refuses::<Size>("whole number", &["1.5", "1.000", "1.5B"]);
    refuses::<Size>("not a unit", &["64x", "1kk", "1e", "1\u{e9}", "1kbit"]);
    refuses::<Size>("one decimal number", &["1 000", "1.2.3", "0x10", "1k2"]);
    refuses::<Size>("write inf", &["-1", "18446744073709551616", "16384P", "1e99", "1e99999999999"]);
    refuses::<Size>("start with a number", &["", "k", ".", "nan", "auto"]);
    refuses::<Size>("round to 0", &["0.0001k"]);
    refuses::<Size>("at most 64", &[&"1".repeat(1 << 20)]);
}

#[test]
fn counts() {
    reads(Count(1_500_000), &["1500000", "1_500_000", "1.5e6", "15E+5", "1.5M", "1500k"]);
    reads(Count(usize::MAX), &["inf"]);
    refuses::<Count>("write 1500", &["1,500"]);
    refuses::<Count>("whole number", &["1.5", "1.500", "2.000", "1e-1"]);
    refuses::<Count>("not a unit", &["1KiB"]);
}

#[test]
fn durations() {
    reads(Duration::from_millis(500), &["500ms", "0.5", "500 MS", "5e5us", "500000\u{b5}s", "5e-1s"]);
    reads(Duration::from_secs(90), &["90", "90 s", "1.5min", "1.5m", "0.025h", "90 seconds"]);
    reads(Duration::MAX, &["inf"]);
    refuses::<Duration>("not a unit", &["2 fortnights"]);
    refuses::<Duration>("one unit", &["1m30s"]);
    refuses::<Duration>("write inf", &["1e20", "-1s"]);
}

#[test]
fn words_and_lists() {
    reads(true, &["y", "YES", " on ", "1", "True"]);
    reads(false, &["n", "No", "OFF", "0", "false"]);
    refuses::<bool>("yes", &["2", "maybe", ""]);
    reads(None::<Size>, &["auto", " AUTO "]);
    reads(Some(Size(1024)), &["1k"]);
    reads("Eth0".to_owned(), &[" Eth0 "]);
    reads(vec![Method::Huge, Method::Heap], &["huge,heap", " HUGE , Heap, "]);
    refuses::<Vec<Method>>("\"hug\", it is not one of md, thp, heap, mmap, huge", &["heap,hug"]);
    refuses::<Vec<Method>>("no item", &[",", " , ,"]);
}

#[test]
fn ranges_include_their_ends_and_auto() {
    for (bytes, allowed) in [(4095, false), (4096, true), (16 << 20, true), ((16 << 20) + 1, false)] {
        assert_eq!(Settings::default().with(&RING_MAX, Size(bytes)).is_ok(), allowed, "{bytes}");
    }
    assert_eq!(Settings::default().with(&SPINS, None).unwrap().get(&SPINS), None);
    assert!(Settings::default().with(&SPINS, Some(Count(101))).is_err());
}

#[test]
fn changing_a_clone_leaves_the_original() {
    let first = Settings::default().with(&RING_MAX, Size(4096)).unwrap();
    let second = first.clone().with(&RING_MAX, Size(8192)).unwrap();
    assert_eq!((first.get(&RING_MAX), second.get(&RING_MAX)), (Size(4096), Size(8192)));
}

#[test]
fn a_bad_value_names_its_variable_on_one_short_line() {
    for value in ["lots", "1k", "1,500", "a\nb", &"x".repeat(100_000)] {
        let error = Settings::from_vars(&SCHEMA, [("UCT_RING_MAX", value)]).unwrap_err();
        let message = error.to_string();
        assert_eq!(error.variable(), "UCT_RING_MAX");
        assert!(message.starts_with("UCT_RING_MAX=") && message.contains("from 4k to 16M"), "{message}");
        assert!(message.len() < 300 && !message.contains('\n'), "{message}");
    }
}

#[test]
fn unknown_names_get_the_nearest_match() {
    let vars = [("UCT_RNIG_MAX", "8k"), ("PATH", "/"), ("uct_spins", "1"), ("UCT_RING_MAX", " ")];
    let (settings, unknown) = Settings::from_vars(&SCHEMA, vars).unwrap();
    assert_eq!(settings.get(&RING_MAX), Size(1 << 20));
    assert_eq!(
        unknown.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "UCT_RNIG_MAX is not a setting and is ignored; the nearest is UCT_RING_MAX",
            "uct_spins is not a setting and is ignored; the nearest is UCT_SPINS",
        ]
    );
    assert_eq!(Settings::from_vars(&[], [("UCT_X", "1")]).unwrap().1[0].nearest, None);
}

#[test]
fn bytes_that_are_not_text_do_not_panic() {
    let bad = OsStr::from_bytes(b"UCT_\xff");
    let error = Settings::from_vars(&SCHEMA, [("UCT_SPINS", bad)]).unwrap_err();
    assert!(error.to_string().contains("not UTF-8"), "{error}");
    let (_, unknown) = Settings::from_vars(&SCHEMA, [(bad, bad), (OsStr::new("OTHER"), bad)]).unwrap();
    assert_eq!(unknown.len(), 1);
}

#[test]
fn entries_describe_themselves() {
    let (settings, _) = Settings::from_vars(&SCHEMA, [("UCT_RING_MAX", "0.5 MiB")]).unwrap();
    assert_eq!(SCHEMA.map(|entry| entry.current(&settings)), ["512K", "10", "md,thp,mmap,heap"]);
    assert_eq!((SCHEMA[0].default_text(), SCHEMA[0].help()), ("1M", "The largest ring."));
}

#[test]
fn the_environment_is_read() {
    if std::env::var_os("SETTINGS_TEST_CHILD").is_some() {
        return println!("spins={}", SPINS.current(&Settings::from_env(&[&SPINS]).unwrap().0));
    }
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "the_environment_is_read", "--nocapture"])
        .envs([("SETTINGS_TEST_CHILD", "1"), ("UCT_SPINS", "4.2e1")])
        .output();
    assert!(String::from_utf8_lossy(&child.unwrap().stdout).contains("spins=42"));
}

proptest! {
    #[test]
    fn displayed_values_read_back(bits: usize, shift in 0..usize::BITS, secs: u64, nanos in 0..1_000_000_000u32) {
        for n in [bits << shift, bits >> shift] {
            prop_assert_eq!(Size(n).to_string().parse(), Ok(Size(n)));
            prop_assert_eq!(Count(n).to_string().parse(), Ok(Count(n)));
        }
        for time in [Duration::new(secs, nanos), Duration::from_secs(secs >> shift), Duration::ZERO] {
            prop_assert_eq!(Duration::parse(&time.display()), Ok(time));
        }
    }

    #[test]
    fn fractions_agree_with_floating_point(number in "[1-9][0-9]{0,2}\\.[0-9]{1,4}", unit in " ?[mM](i?[bB])?") {
        let bytes = (number.parse::<f64>().unwrap() * 1_048_576.0).round() as usize;
        prop_assert_eq!(format!("{number}{unit}").parse(), Ok(Size(bytes)));
    }

    #[test]
    fn any_text_is_read_or_refused(text in "\\PC{0,8}|[0-9_.eE+-]{0,45}[kmhP\u{b5}]?s?") {
        if let Ok(size) = Size::parse(&text) {
            reads(size, &[&size.display()]);
        }
        if let Ok(time) = Duration::parse(&text) {
            reads(time, &[&time.display()]);
        }
    }
}
