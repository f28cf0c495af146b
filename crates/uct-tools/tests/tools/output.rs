//! Tables, CSV, plots and the progress bar.

use std::fs::{self, File};
use std::io::Read;
use std::process::Stdio;

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use tempfile::TempDir;

use crate::harness::{command, eventually, perftest, run, skip, turn, write};

/// Checks the eight columns of `ucx_perftest` for 1000 operations of 1 MiB.
#[track_caller]
fn check_columns<'a>(cells: impl Iterator<Item = &'a str>) {
    let cells: Vec<f64> = cells.map(|cell| cell.parse().unwrap()).collect();
    let [iterations, median, average, latency, _, bandwidth, _, rate] = cells[..] else {
        panic!("{cells:?}")
    };
    assert_eq!((iterations, average), (1000.0, latency));
    assert!(median > 0.0, "{cells:?}");
    assert!((1e6 / latency - rate).abs() <= 1.0 + rate / 1e3 && (bandwidth - rate).abs() <= 1.0, "{cells:?}");
}

#[test]
fn tables_and_csv_have_the_columns_of_ucx_perftest() {
    let _turn = turn();
    let last_line = |flags| {
        let ended = perftest(&format!("--local -t put_bw -s 1M -n 1000 {flags}"));
        ended.succeeded().lines().last().unwrap().to_owned()
    };
    check_columns(last_line("").strip_prefix("Final:").unwrap().split_whitespace());
    check_columns(last_line("-f").split_whitespace());
    check_columns(last_line("-v -N").split(','));
    assert!(last_line("-f -N").trim_start().starts_with("1,000 "));

    let heading = "iterations,99.9_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n";
    let csv = perftest("--local -t am_lat -n 10 -R 99.9 -v");
    assert!(csv.succeeded().starts_with(heading) && !csv.out.contains("nan"), "{csv:?}");
}

#[test]
fn every_row_has_a_median_without_a_rank() {
    let _turn = turn();
    for flags in ["-t tag_lat", "-t tag_lat -l", "-t stream_bw -T 2", "-t mpool", "-t get --sweep 8..16"] {
        let csv = perftest(&format!("--local -n 20 -v {flags}"));
        let median = csv.succeeded().trim_end().rsplit(',').nth(6).unwrap();
        assert!(median.parse::<f64>().unwrap() > 0.0, "{csv:?}");
    }
}

#[test]
fn names_stay_text_in_csv_json_and_svg() {
    let _turn = turn();
    let (folder, name) = (TempDir::new().unwrap(), "=SUM(1,\"<b>&\")");
    let batch = write(&folder, "a,b", format!("{name} -t am_bw --sweep 8..1k\nput -t put_bw --sweep 8..1k"));
    let with = |flags: &str| {
        run(command(&format!("--local -n 10 {flags}")).arg("-b").arg(&batch).current_dir(&folder))
    };

    let csv = with("-v");
    let lines: Vec<_> = csv.succeeded().lines().collect();
    assert!(lines.len() == 17 && lines[0].starts_with("\"a,b\",test,size,iterations,"), "{csv:?}");
    assert!(lines[1].starts_with("\"'=SUM(1,\"\"<b>&\"\")\",am_bw,8,10,"), "{csv:?}");

    assert_eq!(with("--json --plot plot.svg").results()[0]["name"], name);
    let svg = fs::read_to_string(folder.path().join("plot.svg")).unwrap();
    let picture = roxmltree::Document::parse(&svg).unwrap();
    let texts: Vec<_> = picture.descendants().filter_map(|node| node.text()).map(str::trim).collect();
    for label in [&format!("{name} posix"), "put posix", "Bandwidth", "1K"] {
        assert!(texts.contains(&label), "no {label} in {texts:?}");
    }
    assert_eq!(picture.descendants().filter(|node| node.has_tag_name("circle")).count(), 2 * 16);
}

#[test]
fn one_result_can_be_plotted_and_a_failure_keeps_the_old_plot() {
    let _turn = turn();
    let folder = TempDir::new().unwrap();
    let plot = write(&folder, "plot.svg", "old");
    run(command("--local -t fadd -s 3 --plot").arg(&plot)).failed_with("-s 4");
    assert_eq!(fs::read_to_string(&plot).unwrap(), "old");
    for test in ["mpool", "am_bw -s 0", "get"] {
        run(command(&format!("--local -n 10 -t {test} --plot")).arg(&plot)).succeeded();
        assert!(fs::read_to_string(&plot).unwrap().contains("<circle"));
    }
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let _turn = turn();
    let Ok(terminal) = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC) else {
        return skip("there is no pseudo-terminal");
    };
    grantpt(&terminal).and_then(|()| unlockpt(&terminal)).unwrap();
    let screen = File::options().write(true).open(ptsname(&terminal, []).unwrap().to_str().unwrap()).unwrap();
    let mut command = command("--local -t am_bw");
    let mut child = command
        .env("TERM", "xterm")
        .env_remove("NO_COLOR")
        .stdout(Stdio::null())
        .stderr(screen)
        .spawn()
        .unwrap();
    drop(command);
    assert!(eventually("the end", || child.try_wait().unwrap()).success());

    let mut shown = Vec::new();
    // A terminal that nobody has open ends in an error.
    let _ = File::from(terminal).read_to_end(&mut shown);
    let shown = String::from_utf8_lossy(&shown);
    let percents: Vec<u32> =
        shown.split_whitespace().filter_map(|word| word.strip_suffix('%')?.parse().ok()).collect();
    assert!(shown.contains("am_bw") && percents.iter().any(|percent| (1..100).contains(percent)), "{shown}");
}
