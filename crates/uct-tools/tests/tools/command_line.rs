//! Options as people type them, and as they mistype them.

use crate::harness::{command, perftest, run, turn};

#[test]
fn values_are_taken_as_typed() {
    let _turn = turn();
    let words =
        ["--local", "-tAM_BW", "-x", "Posix", "-s8", "-s", "1.5 KiB", "-n", "1e3", "-D", "BCOPY", "--json"];
    let result = run(command("").args(words)).result();
    assert_eq!([&result["size"], &result["iterations"]], [1536, 1000]);
}

#[test]
fn each_mistake_is_one_line() {
    let _turn = turn();
    let mistakes = [
        ("-t am_latt", "am_lat"),
        ("-t am_lat -x nope", "posix"),
        ("-t am_lat -d nope", "nope"),
        ("-t am_lat -s 65537", "limit of 65536"),
        ("-t am_lat -s 65,536", "write 65536"),
        ("-t am_lat -s -1", "negative (see"),
        ("-t am_lat -w -1", "negative (see"),
        ("-t am_lat -H -1", "negative (see"),
        ("-t am_lat -s 8 --sweep 8..16", "cannot be used with"),
        ("-t am_lat -n 0", "at least 1"),
        ("-t am_lat -n inf", "limit"),
        ("-t am_lat -H 9", "header"),
        ("-t am_lat -R 101", "0 to 100"),
        ("-t am_lat -c 1023", "CPU 1023"),
        ("-t am_lat --corrupt 1:1", "--verify"),
        ("-t am_lat --plot /dev/null/plot.svg", "cannot write"),
        ("-t am_lat --plot /dev/null/plot.png", "SVG"),
        ("-t am_lat --verfy", "--verify"),
        ("-t am_bw -W 0", "at least 1"),
        ("-t put_bw -s 1T", "limit is 64G"),
        ("-t put_bw -O 1e6", "-O takes"),
        ("-t put_bw -D shortiov", "no shortiov"),
        ("-t fadd -s 16", "-s 4 or -s 8"),
        ("-t fadd -D zcopy", "no zcopy"),
        ("-t tag_latt", "tag_lat"),
        ("-t tag_bw --batch 4", "is for am_bw"),
        ("-t tag_bw -D iov,short", "iov,contig"),
        ("-t tag_bw -D iov -s 8,16 -i 8", "longer than -i 8"),
        ("-t tag_bw -D iov -s 8,8 -i inf", "limit is 64G"),
        ("-t tag_bw -T 129", "-T takes 1 to 128"),
        ("-t ucp_am_bw -H inf", "limit is 64G"),
        ("-t stream_bw -r recv_data --verify", "no --verify"),
        ("-t mpool -T 2", "no -T"),
        ("-t tag_lat -P 1", "cannot be used with"),
        ("-t mpool -s 0", "at least 1"),
        ("-t rcache_hit -s 0", "at least 1"),
        ("-t rcache_hit -s 1M", "at most 100000"),
        ("-t mpool -s 60G", "available"),
        ("-s 64", "-t"),
        ("-b /dev/null/batch", "cannot read"),
        ("127.0.0.1", "cannot be used with"),
    ];
    for (words, expected) in mistakes {
        perftest(&format!("--local {words}")).failed_with(expected);
    }
    perftest("127.0.0.1 -t am_lat -x self").failed_with("one process");
    perftest("127.0.0.1 -t am_lat -l").failed_with("cannot be used with");
    perftest("127.0.0.1:1 -t am_lat").failed_with("-p");
}

#[test]
fn a_bad_setting_is_named_once() {
    let _turn = turn();
    let with = |name, value| run(command("--local -t am_lat -n 10").env(name, value));
    with("UCT_KEEP_MAX", "lots").failed_with("UCT_KEEP_MAX");
    let warned = with("UCT_KEEP_MAKS", "1M");
    warned.succeeded();
    assert!(warned.err.lines().count() == 1 && warned.err.contains("UCT_KEEP_MAX"), "{warned:?}");
}

#[test]
fn help_and_version_are_no_failure() {
    assert!(perftest("-h").succeeded().contains("--sweep"));
    assert!(perftest("--version").succeeded().contains(env!("CARGO_PKG_VERSION")));
}
