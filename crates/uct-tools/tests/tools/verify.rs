//! `--verify` passes good bytes and fails bad ones.

use tempfile::TempDir;

use crate::harness::{
    ATOMICS, TAG_TESTS, command, perftest, run, tests_and_layouts, turn, usable_transports, write,
};

#[test]
fn every_test_passes_at_awkward_sizes() {
    let _turn = turn();
    let mut lines = Vec::new();
    for (test, layout) in tests_and_layouts() {
        let sizes: &[_] = match test {
            _ if ATOMICS.contains(&test) => &[4, 8],
            "put_lat" => &[1, 9, 4097],
            _ => &[0, 1, 7, 9, 4097, 8191],
        };
        lines.extend(sizes.iter().map(|size| format!("case -t {test} -D {layout} -s {size}")));
    }
    for test in TAG_TESTS {
        lines.extend([0, 1, 9, 16_384, 16_385, 1_000_001].map(|size| format!("case -t {test} -s {size}")));
    }
    let others = [
        "am_bw -s 64k",
        "am_bw -s 16,48,1k:3",
        "am_lat -s 3:40",
        "am_bw -s 100 -D zcopy -H 0",
        "am_bw -s 100 -D zcopy -H 100",
        "am_lat -s 100 -D shortiov -H 33",
        "put_bw -s 1000001",
        "put_lat -s 5,0,70k",
        "get_bw -s 1000001",
        "get -s 1k:8",
        "am_bw -s 100 --batch 7",
        "tag_bw -s 70k -O 1",
        "tag_sync_bw -s 100 -O 1000 -R 50",
        "tag_lat -s 70k --wait sleep",
        "tag_bw -s 70k --fresh",
        "stream_lat -s 1",
        "stream_lat -s 70k",
        "stream_bw -s 9",
        "stream_bw -s 3000001",
    ];
    lines.extend(others.map(|case| format!("case -t {case}")));
    let folder = TempDir::new().unwrap();
    let batch = write(&folder, "cases", lines.join("\n"));
    for transport in usable_transports() {
        for (flag, verified) in [("--verify", true), ("", false)] {
            let results =
                run(command(&format!("--local -x {transport} -n 20 --json {flag} -b")).arg(&batch)).results();
            assert_eq!(results.len(), lines.len());
            assert!(results.iter().all(|result| result["verified"] == verified));
        }
    }
}

#[test]
fn a_corrupted_byte_fails_every_test() {
    let _turn = turn();
    for transport in usable_transports() {
        for (test, layout) in tests_and_layouts() {
            let words = format!("--local -x {transport} -t {test} -D {layout} -n 20 -w 0 --verify");
            if ATOMICS.contains(&test) {
                for place in ["-s 8 --corrupt 3:7", "-s 4 --corrupt 19:0"] {
                    perftest(&format!("{words} {place}")).failed_with("verification failed");
                }
                continue;
            }
            for (operation, byte) in [(0, 0), (7, 500), (19, 1000)] {
                let ended = perftest(&format!("{words} -s 1001 --corrupt {operation}:{byte}"));
                ended.failed_with(&format!("verification failed: byte {byte} of operation {operation} "));
                assert_eq!(ended.out, "");
            }
        }
    }
    perftest("-t mpool -n 100 --verify --corrupt 50:255").failed_with("byte 255 of operation 50");
}

#[test]
fn a_corrupted_byte_fails_every_tag_test() {
    let _turn = turn();
    for transport in usable_transports() {
        for test in TAG_TESTS.into_iter().chain(["stream_lat", "stream_bw"]) {
            for (size, operation, byte) in [(1001, 0, 0), (300_001, 19, 300_000)] {
                let words = format!("--local -x {transport} -t {test} -s {size} -n 20 -w 0 --verify");
                perftest(&format!("{words} --corrupt {operation}:{byte}"))
                    .failed_with(&format!("verification failed: byte {byte} of operation {operation} "));
            }
        }
    }
}
