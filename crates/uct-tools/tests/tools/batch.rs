//! Batch files.

use tempfile::TempDir;

use crate::harness::{Ended, command, run, turn, write};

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
fn a_bad_line_is_named_before_anything_runs() {
    let _turn = turn();
    let lines = [
        ("two -t nope", "batch0 line 2"),
        ("-t am_lat", "starts with a name"),
        ("two -t am_lat -p 5", "batch0 line 2"),
        ("two -t am_lat -m cuda", "no meaning here"),
        ("two -s 8", "two names no test"),
    ];
    for (line, expected) in lines {
        let ended = batches("", &[format!("one -t am_lat\n{line}").as_bytes()]);
        ended.failed_with(expected);
        assert_eq!(ended.out, "");
    }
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
