//! Batch files.

use tempfile::TempDir;

use crate::harness::{Ended, command, perftest, run, turn, write};

fn batches(flags: &str, files: &[&[u8]]) -> Ended {
    let (folder, mut command) = (TempDir::new().unwrap(), command(&format!("--local -n 10 --json {flags}")));
    for (index, bytes) in files.iter().enumerate() {
        command.arg("-b").arg(write(&folder, &format!("batch{index}"), bytes));
    }
    run(&mut command)
}

fn summary(ended: &Ended) -> Vec<String> {
    let line =
        |it: &serde_json::Value| format!("{} {} {} {}", it["name"], it["test"], it["size"], it["iterations"]);
    ended.results().iter().map(|result| line(result).replace('"', "")).collect()
}

#[test]
fn files_multiply_and_later_options_win() {
    let _turn = turn();
    let ended = batches("-s 4", &[b"lat -t am_lat\nbw -t put_bw -n 30", b"   8 -s   8\n  64 -s  64 -n 20\n"]);
    let expected = ["lat/8 am_lat 8 10", "lat/64 am_lat 64 20", "bw/8 put_bw 8 30", "bw/64 put_bw 64 20"];
    assert_eq!(summary(&ended), expected);
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    let _turn = turn();
    let text = "# Two tests\n\ngr\u{f6}\u{df}e -t am_bw -s 1k # a remark\nadd\t-t fadd\n";
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect();
    let forms: [Vec<u8>; 8] = [
        text.into(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        text.replace('\n', "\r").into(),
        text.replace(' ', "\u{a0}").into(),
        text.replace('-', "\u{2013}").into(),
        text.chars().map(|c| c as u8).collect(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for form in forms {
        assert_eq!(summary(&batches("", &[&form])), ["gr\u{f6}\u{df}e am_bw 1024 10", "add fadd 8 10"]);
    }
}

#[test]
fn a_bad_line_is_named_and_skipped() {
    let _turn = turn();
    let lines = [
        ("two -t nope", "batch0 line 1"),
        ("-t am_lat", "starts with a name"),
        ("two -t am_lat -p 5", "batch0 line 1"),
        ("two -t am_lat -m cuda", "no meaning here"),
        ("two -s 8", "two names no test"),
    ];
    for (line, expected) in lines {
        let ended = batches("", &[format!("{line}\none -t am_lat").as_bytes()]);
        assert_eq!((ended.code, ended.out.lines().count()), (Some(1), 1), "{ended:?}");
        assert!(ended.err.contains(expected) && ended.err.contains("1 of 2 tests"), "{ended:?}");
    }
    batches("-q", &[b"bad -t fadd -s 3\ngood -t get"]).failed_with("1 of 2 tests");
}

#[test]
fn a_file_that_is_empty_or_too_large_is_refused() {
    batches("", &[b"# nothing\n"]).failed_with("has no tests");
    batches("", &[&vec![b' '; 2 << 20]]).failed_with("limit of 1 MiB");
    batches("", &["a -t get\n".repeat(400).as_bytes(); 2]).failed_with("more than 100000 tests");
}

#[test]
fn a_combination_that_cannot_run_is_skipped_and_fails_the_run() {
    let _turn = turn();
    let ended = batches("", &[b"add -t fadd\nam -t am_bw\nput -t put_bw", b"8 -s 8\nbig -s 1M"]);
    assert_eq!((ended.code, ended.out.lines().count()), (Some(1), 4), "{ended:?}");
    for words in ["skipped add/big", "skipped am/big", "2 of 6 tests"] {
        assert!(ended.err.contains(words), "{ended:?}");
    }
}

/// Cases that fail on the leader, on the follower and on one of several threads, each before one that runs.
pub(crate) fn failures_under_way() -> String {
    let failures = [
        "put_bw -x tcp -D short -s 1M",
        "put_lat -x tcp -D bcopy -s 1M",
        "am_bw -s 8k -n 1e4 --verify --corrupt 5:3",
        "get --verify --corrupt 5:3",
        "tag_bw -s 1M --verify --corrupt 5:3",
        "tag_lat -T 2 --verify --corrupt 5:3",
        "stream_bw -s 1M --verify --corrupt 5:3",
    ];
    failures.map(|flags| format!("bad -t {flags}\ngood -t am_lat\n")).concat()
}

/// Checks that just the good lines of `batch` have run, and that each of the others was skipped with its own reason.
#[track_caller]
pub(crate) fn check_recovery(ended: &Ended, batch: &str) {
    let cases = batch.lines().count() / 2;
    let ran = ended.out.lines().filter(|line| line.contains("good")).count();
    assert_eq!(
        (ended.code, ran, ended.err.matches("skipped bad").count()),
        (Some(1), cases, cases),
        "{ended:?}"
    );
    let reasons = ["try -D zcopy", "byte 3 of"].map(|words| ended.err.matches(words).count());
    assert_eq!(reasons, [2, 5], "{ended:?}");
}

#[test]
fn a_case_that_fails_under_way_keeps_no_other_from_running() {
    let _turn = turn();
    let batch = failures_under_way();
    check_recovery(&batches("", &[batch.as_bytes()]), &batch);
}

#[test]
fn a_sweep_skips_the_sizes_that_cannot_run() {
    let _turn = turn();
    for (flags, sizes) in
        [("fadd --sweep 2..16", [4, 8]), ("put_bw -x tcp -D short --sweep 32k..256k", [32768, 65536])]
    {
        let ended = perftest(&format!("--local -n 10 --json -t {flags}"));
        assert_eq!(Vec::from_iter(ended.results().iter().map(|it| &it["size"])), sizes);
        assert_eq!(ended.err.matches("skipped").count(), 2, "{ended:?}");
    }
    assert_eq!(perftest("--local -t fadd --sweep 16..32").code, Some(1));
}

#[test]
fn every_flag_of_version_1_still_runs() {
    let _turn = turn();
    let file = b"a -t am_bw -x posix -d memory -D zcopy -s 16,48 -n 5 -w 1 -O 2 -W 4 -H 8 -R 99 -E sleep -V
        b -t am_bw --batch 2 --wait spin --verify --corrupt 999:0 -l --sweep 8..8
        c -t put_bw -x tcp -A signal -B -e -epeer -I -o -q -X -y -z -m host -T 1 -M single -i 0";
    assert_eq!(summary(&batches("", &[file])), ["a am_bw 64 5", "b am_bw 8 10", "c put_bw 8 10"]);
}
