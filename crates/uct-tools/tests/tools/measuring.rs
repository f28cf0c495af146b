//! Every test runs, and its figures are true.

use std::time::Duration;

use crate::harness::{perftest, tests_and_layouts, turn, usable_transports};

#[test]
fn every_test_runs_in_every_layout_on_every_transport() {
    let _turn = turn();
    for transport in usable_transports() {
        for mode in ["--local", "-l"] {
            let carrier = match (transport, mode) {
                ("auto", "-l") => "self",
                ("auto", _) => "posix",
                _ => transport,
            };
            for (test, layout) in tests_and_layouts() {
                // More than 256, since put_lat counts in a byte.
                let result =
                    perftest(&format!("{mode} -x {transport} -t {test} -D {layout} -n 300 --json")).result();
                assert_eq!(
                    [&result["test"], &result["transport"], &result["layout"]],
                    [test, carrier, layout]
                );
                assert_eq!([&result["size"], &result["iterations"]], [8, 300]);
                assert!(result["ns_per_op"].as_f64().unwrap() > 0.0);
            }
        }
    }
}

#[test]
fn the_time_per_operation_agrees_with_the_wall_clock() {
    let _turn = turn();
    let cases =
        [("am_lat", 2.0), ("am_bw", 1.0), ("put_lat", 2.0), ("put_bw -s 1M", 1.0), ("mpool -s 64", 1.0)];
    for (test, operations) in cases {
        let mut iterations = 1024.0;
        // The run must be long beside its start-up, however fast or busy this machine is.
        loop {
            let ended = perftest(&format!("--local -t {test} -n {iterations} -w 0 --json"));
            let claimed = ended.result()["ns_per_op"].as_f64().unwrap() * iterations * operations / 1e9;
            let wall = ended.took.as_secs_f64();
            if wall > 1.0 && (0.8 * wall..wall).contains(&claimed) {
                break;
            }
            assert!(claimed < wall && wall < 8.0, "{test} claims {claimed} s of {wall} s");
            iterations *= (1.3 / wall).ceil().clamp(2.0, 32.0);
        }
    }
}

#[test]
fn the_warm_up_is_run_but_not_timed() {
    let _turn = turn();
    let words = "--local -t am_bw -n 100 --verify --json";
    // One message in ten, and one more, come first.
    perftest(&format!("{words} --corrupt 110:0")).failed_with("operation 110");
    assert_eq!(perftest(&format!("{words} --corrupt 111:0")).result()["iterations"], 100);
    perftest(&format!("{words} -w 500 --corrupt 599:0")).failed_with("operation 599");
    perftest(&format!("{words} -w 0 --corrupt 100:0")).succeeded();
}

#[test]
fn percentiles_come_from_a_pass_of_their_own() {
    let _turn = turn();
    for test in ["am_lat", "am_bw", "put_bw", "fadd", "mpool"] {
        assert!(
            perftest(&format!("--local -t {test} -n 200 --json")).result().get("percentiles_ns").is_none()
        );
        let result = perftest(&format!("--local -t {test} -n 200 -R 99.5 --json")).result();
        let times = ["50", "90", "99.5", "100"].map(|rank| result["percentiles_ns"][rank].as_f64().unwrap());
        assert!(times[3] > 0.0 && times.is_sorted(), "{result}");
    }
    perftest("--local -t am_lat -n 100 -w 0 -R 50 --verify --corrupt 199:0").failed_with("operation 199");
}

#[test]
fn the_overview_takes_under_ten_seconds() {
    let _turn = turn();
    let ended = perftest("--local");
    for words in ["latency", "message rate", "bandwidth", "am_lat", "am_bw", "put_bw", "posix"] {
        assert!(ended.succeeded().contains(words), "{ended:?}");
    }
    assert!(ended.out.lines().count() <= 10 && ended.took < Duration::from_secs(10), "{ended:?}");
    assert_eq!(ended.err, "");
}

#[test]
fn a_sweep_doubles_until_its_end_or_the_limit() {
    let _turn = turn();
    let sizes = |results: Vec<serde_json::Value>| -> Vec<_> {
        results.iter().map(|it| it["size"].as_u64().unwrap()).collect()
    };
    let puts = perftest("--local -t put_bw --sweep 8..64M -n 2 --json");
    assert_eq!(sizes(puts.results()), (3..=26).map(|power| 1 << power).collect::<Vec<_>>());

    let messages = perftest("--local -t am_bw --sweep 16k..64M -n 2 --json");
    assert_eq!(sizes(messages.results()), [16 << 10, 32 << 10, 64 << 10]);
    assert!(messages.err.contains("limit of 65536"), "{messages:?}");
}

#[test]
fn windows_and_outstanding_limits_lose_nothing() {
    let _turn = turn();
    for mode in ["--local", "-x self"] {
        for flags in ["-W 1", "-W 2", "-W 3", "-W 128", "-W 1e6", "-O 1 -D zcopy", "-O 1000 -D zcopy"] {
            let words = format!("{mode} -t am_bw -s 100 -n 301 -w 0 {flags}");
            perftest(&words).succeeded();
            perftest(&format!("{words} --verify --corrupt 300:99")).failed_with("operation 300");
        }
    }
}

#[test]
fn mpool_runs_whole_rounds_in_one_process() {
    let _turn = turn();
    assert_eq!(perftest("-t mpool -s 64 -n 20 --json").result()["iterations"], 64);
    assert_eq!(perftest("--local -t mpool -s 1000 -n 5k --verify --json").result()["iterations"], 5000);
}

#[test]
fn rcache_hit_finds_the_right_entry_every_time() {
    let _turn = turn();
    for words in ["-s 1", "--local -s 3000 --verify"] {
        assert_eq!(perftest(&format!("-t rcache_hit {words} -n 20k --json")).result()["iterations"], 20_000);
    }
}
