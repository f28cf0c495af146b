//! Client and server as the two ranks of a job.

use tempfile::TempDir;

use crate::harness::{Ended, PERFTEST, TAG_TESTS, perftest, run, tests_and_layouts, turn, write};
use crate::mpirun::Cluster;

fn launch(cluster: &Cluster, ranks: u32, words: &str) -> Ended {
    run(cluster.mpirun(ranks).arg(PERFTEST).args(words.split_whitespace()))
}

/// The launcher adds lines of its own.
#[track_caller]
fn assert_failed_once(ended: &Ended, words: &str) {
    let own: Vec<_> = ended.err.lines().filter(|line| line.starts_with("uct-perftest:")).collect();
    assert!(ended.code == Some(1) && matches!(own[..], [line] if line.contains(words)), "{ended:?}");
}

#[test]
fn every_test_runs_on_one_host_and_on_two() {
    let _turn = turn();
    let mut tests: Vec<_> = tests_and_layouts().into_iter().map(|(test, _)| test).chain(TAG_TESTS).collect();
    tests.dedup();
    let folder = TempDir::new().unwrap();
    let batch =
        write(&folder, "all", tests.iter().map(|test| format!("case -t {test}\n")).collect::<String>());
    for (cluster, transport) in [(Cluster::of_one(), "posix"), (Cluster::of_two(), "tcp")] {
        let Some(cluster) = cluster else { continue };
        let results = launch(&cluster, 2, &format!("-n 20 --verify --json -b {}", batch.display())).results();
        assert_eq!(results.iter().map(|result| result["test"].as_str().unwrap()).collect::<Vec<_>>(), tests);
        assert!(results.iter().all(|result| result["transport"] == transport), "{results:?}");
    }
}

#[test]
fn only_one_rank_prints() {
    let _turn = turn();
    let Some(cluster) = Cluster::of_one() else { return };
    for words in ["-t tag_bw -n 100", "-t mpool -n 100", "-t am_lat -l -n 100"] {
        let ended = launch(&cluster, 2, words);
        assert_eq!((ended.succeeded().matches("Final:").count(), &ended.err[..]), (1, ""), "{ended:?}");
    }
}

#[test]
fn the_ranks_meet_although_every_tagged_send_waits_for_its_receive() {
    let _turn = turn();
    let Some(cluster) = Cluster::of_one() else { return };
    // Before each case, both ranks send at once.
    let folder = TempDir::new().unwrap();
    let batch = write(&folder, "many", "case -t tag_lat -n 10\n".repeat(20));
    run(cluster.mpirun(2).args(["env", "UCT_TAG_EAGER_MAX=0", PERFTEST, "-b"]).arg(batch)).succeeded();
}

#[test]
fn a_failure_on_either_side_fails_the_job() {
    let _turn = turn();
    let Some(cluster) = Cluster::of_one() else { return };
    assert_failed_once(&launch(&cluster, 2, "-t fadd -s 3"), "-s 4 or -s 8");
    for test in ["am_bw", "tag_bw"] {
        let ended = launch(&cluster, 2, &format!("-t {test} -n 20 --verify --corrupt 5:7"));
        assert_failed_once(&ended, "byte 7 of operation 5");
    }
}

#[test]
fn other_sizes_of_job_are_refused() {
    let _turn = turn();
    perftest("-t tag_bw -P 1").failed_with("2 ranks, not 1");
    let Some(cluster) = Cluster::of_one() else { return };
    for ranks in [1, 3] {
        assert_failed_once(&launch(&cluster, ranks, "-t tag_bw"), &format!("2 ranks, not {ranks}"));
    }
    // These ask for no other rank.
    for (ranks, words) in [(1, "--local -t tag_bw"), (1, "-t mpool"), (3, "-P 0 -t mpool")] {
        assert_eq!(
            launch(&cluster, ranks, &format!("{words} -n 100 --json")).results().len(),
            ranks as usize
        );
    }
}
