//! What users of `ucx_perftest` type and set.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Ended, command, cpus, perftest, run, turn, write};

/// Runs each of `cases` as a line of one batch file.
pub(crate) fn batch(flags: &str, cases: &[impl AsRef<str>]) -> Ended {
    let folder = TempDir::new().unwrap();
    let lines =
        cases.iter().map(|case| format!("{} -t {}\n", case.as_ref().replace(' ', "_"), case.as_ref()));
    run(command(&format!("--json {flags} -b")).arg(write(&folder, "cases", String::from_iter(lines))))
}

/// Each way to lay out, send and receive a message of at least 1000 bytes.
fn transfers() -> Vec<String> {
    let lists = ["-s 300,0,5,700 -i 1k", "-s 30k,20k,40k -i 41000"];
    let mut cases = Vec::new();
    for test in ["tag_lat", "tag_bw", "tag_sync_bw", "stream_lat", "stream_bw", "ucp_am_lat", "ucp_am_bw"] {
        for (datatypes, list) in [("iov", lists[0]), ("contig,iov", lists[1]), ("iov,iov", lists[1])] {
            cases.push(format!("{test} -D {datatypes} {list}"));
        }
    }
    for test in ["ucp_put_lat", "ucp_put_bw", "ucp_get"] {
        cases.extend([format!("{test} -D iov {}", lists[1]), format!("{test} -s 500,500B")]);
    }
    let others = [
        "am_bw -D shortiov -s 3,997 -i 1k",
        "am_lat -D zcopy -s 16,984 -i 1k",
        "get_bw -D zcopy -s 16,984 -i 1k",
        "put_bw -D bcopy -s 500:2",
        "ucp_am_lat -s 1k -H 24",
        "ucp_am_bw -s 100:20 -D iov -H 3 -i 128",
        "ucp_am_bw -s 1M -H 24",
        "ucp_am_bw -s 1k -z",
        "tag_lat -s 1k -C -U",
        "tag_sync_lat -s 1k -U -E sleep",
        "tag_bw -s 100k -C -U",
        "tag_bw -s 100k -z -U -E sleep",
        "stream_lat -s 3M -E sleep",
        "stream_bw -s 3M -E sleep",
        "tag_bw -s 1k -T 3",
        "am_lat -s 1k -T 2",
        "ucp_put_lat -s 1k -T 2",
    ];
    cases.extend(others.map(str::to_owned));
    cases
}

#[test]
fn every_way_to_transfer_delivers_every_byte() {
    let _turn = turn();
    let cases = transfers();
    for flags in ["--local", "--local --verify", "--local --verify -x tcp", "-l --verify"] {
        assert_eq!(batch(&format!("-n 3 {flags}"), &cases).results().len(), cases.len());
    }
    let spoilt = batch("-l -n 3 --verify --corrupt 2:999", &cases);
    assert_eq!(spoilt.err.matches("byte 999 of operation 2").count(), cases.len(), "{spoilt:?}");
}

#[test]
fn a_process_talks_to_itself_over_a_transport_that_gives_it_two_endpoints() {
    let _turn = turn();
    let cases = [
        "tag_lat",
        "tag_sync_bw -s 100k -U",
        "tag_bw -z",
        "stream_bw -s 3M",
        "stream_lat -D iov",
        "ucp_am_bw -s 9k",
    ];
    for transport in ["posix", "tcp -d lo"] {
        assert_eq!(batch(&format!("-l -n 2 --verify -x {transport}"), &cases).results().len(), cases.len());
    }
}

#[test]
fn a_ucp_test_is_reported_under_its_own_name_and_size() {
    let _turn = turn();
    let cases = [
        ("ucp_add", json!(["ucp_add", 8, "short"])),
        ("ucp_fadd -s 4", json!(["ucp_fadd", 4, "short"])),
        ("ucp_swap", json!(["ucp_swap", 8, "short"])),
        ("ucp_cswap", json!(["ucp_cswap", 8, "short"])),
        ("ucp_get -z -o", json!(["ucp_get", 8, "zcopy"])),
        ("ucp_put_bw -D iov -s 100,200", json!(["ucp_put_bw", 300, "zcopy"])),
        ("ucp_am_bw -s 1 -w 0", json!(["ucp_am_bw", 1, "short"])),
        ("ucp_am_lat -H 16 -y", json!(["ucp_am_lat", 8, "shortiov"])),
        ("ucp_am_lat -H 16 -s 8k", json!(["ucp_am_lat", 8192, null])),
        ("stream_bw -r recv_data -s 1000", json!(["stream_bw", 1000, null])),
        ("stream_lat -r recv_data -s 100k", json!(["stream_lat", 102400, null])),
    ];
    let ended = batch("--local -n 100", &cases.each_ref().map(|(flags, _)| flags));
    let shown = |it: &Value| json!([it["test"], it["size"], it["layout"]]);
    assert_eq!(Vec::from_iter(ended.results().iter().map(shown)), cases.map(|(_, expected)| expected));
    assert_eq!(ended.err, "");
}

#[test]
fn the_rates_of_threads_add_up() {
    let _turn = turn();
    let result = perftest("--local -t tag_bw -T 3 -n 100 -R 50 --json").result();
    let rate = |field: &str| result[field].as_f64().unwrap();
    assert_eq!([&result["threads"], &result["iterations"]], [3, 100]);
    assert!((rate("ops_per_s") * rate("ns_per_op") - 3e9).abs() < 1.0, "{result}");
}

#[test]
fn a_side_may_set_up_its_next_thread_before_the_other_is_ready() {
    let _turn = turn();
    // Sides that share a CPU yield to each other in the middle of the set-up.
    let flags = format!("--local -n 1 -c {}", cpus()[0]);
    assert_eq!(batch(&flags, &["put_lat -T 4"; 5]).results().len(), 5);
}

#[test]
fn transports_and_devices_go_by_their_names_in_ucx() {
    let _turn = turn();
    let names = ["mm -d posix", "mm -d sysv", "shm", "self -d memory0", "posix -d memory"];
    let results = batch("--local -n 10", &names.map(|name| format!("am_lat -x {name}"))).results();
    let transports = Vec::from_iter(results.iter().map(|it| &it["transport"]));
    assert_eq!(transports, ["posix", "sysv", "posix", "self", "posix"]);
    for name in ["rc_verbs", "rc_mlx5"] {
        let [theirs, ours] =
            [name, "rc"].map(|name| perftest(&format!("--local -t am_lat -x {name} -d none:1")));
        assert_eq!(theirs.err, ours.err);
    }
    perftest("--local -t am_lat -x dc_mlx5").failed_with("reliable connections");
    perftest("--local -t am_lat -x cuda_ipc").failed_with("only host memory");
}

#[test]
fn a_flag_that_cannot_do_its_work_is_explained() {
    let _turn = turn();
    for flag in
        ["-m cuda", "-m host,rocm", "-a cuda:0", "-L warp", "-F 4", "-Y single", "-K mlx5_0:1", "-g ::1"]
    {
        perftest(&format!("--local -t am_lat {flag}")).failed_with(&format!("{flag} has no meaning here"));
    }
    let unused = [
        ("am_lat", &["-A signal", "-B", "-enone", "-C", "-U", "-z", "-r recv_data", "-D iov", "-o"][..]),
        ("ucp_put_bw", &["-D iov,iov"]),
        ("ucp_put_lat", &["-E sleep"]),
        ("tag_lat", &["-y", "-i 64", "-H 4", "-W 4", "-O 4", "-D zcopy"]),
    ];
    for (test, flags) in unused {
        let ended = batch("--local -n 10", &vec![format!("{test} {}", flags.join(" ")); 2]);
        assert_eq!(ended.results().len(), 2);
        assert_eq!(ended.err.matches("is ignored: ").count(), flags.len(), "{ended:?}");
    }
    assert!(perftest("--local -t put_bw -n 10 -x tcp -o").err.contains("needs its target's progress"));
    assert!(perftest("--local -t am_bw -n 10 -D zcopy").err.contains("is copied"));

    let usual = perftest("--local -t tag_lat -n 10 -m host -T 1 -M single -O 1 -E poll -I -e -epeer -V -X");
    assert!(usual.succeeded().ends_with("posix/memory\n") && usual.err.is_empty(), "{usual:?}");
}

#[test]
fn a_variable_of_ucx_gets_one_warning_that_names_its_counterpart() {
    let _turn = turn();
    let set = [("UCX_TLS", "tcp"), ("UCX_RNDV_THRESH", "1k"), ("UCX_LOG_LEVEL", "info")];
    let ended = run(command("--local -t am_lat -n 10 --json").envs(set));
    assert_eq!(ended.result()["transport"], "posix");
    let [first, second] = Vec::from_iter(ended.err.lines())[..] else { panic!("{ended:?}") };
    assert!(first.contains("UCX_RNDV_THRESH") && first.contains("UCT_TAG_EAGER_MAX"), "{first}");
    assert!(second.contains("UCX_TLS") && second.contains("UCT_TLS"), "{second}");
}
