//! The cases of `programs/fabric`, each on shared memory, on `tcp` and on `rc`.

use std::process::Command;
use std::sync::LazyLock;

use crate::netns::skip;
use crate::program::{Program, on_provider, printed, succeed};

static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
    Program::build("fabric", "cc", ("rdma/fabric.h", "libfabric-dev"), &["-lfabric", "-pthread"])
});

/// The program ends itself after 60 s.
fn command(case: &str, transport: &str) -> Option<Command> {
    if transport == "rc"
        && let Err(why) = uct::open("rc")
    {
        skip(&why.to_string());
        return None;
    }
    let mut command = Command::new(PROGRAM.path()?);
    on_provider(&mut command).arg(case).env("UCT_TLS", transport).env("UCT_KEEPALIVE_TIMEOUT", "5s");
    command.envs((transport == "tcp").then_some(("UCT_NET_DEVICES", "lo")));
    Some(command)
}

macro_rules! cases {
    ($($transport:ident)+: $cases:tt) => {$(
        mod $transport {
            cases!(@each $transport $cases);
        }
    )+};
    (@each $transport:ident [$($case:ident,)+]) => {$(
        #[test]
        fn $case() {
            if let Some(mut command) = super::command(stringify!($case), stringify!($transport)) {
                super::succeed(&mut command);
            }
        }
    )+};
}

cases!(sm tcp rc: [
    messages_of_every_length_carry_their_tag_data_and_source,
    vectors_are_gathered_and_scattered,
    tagged_and_untagged_messages_never_meet,
    a_directed_receive_takes_only_its_peer,
    sends_before_the_connection_wait_in_order,
    injects_survive_the_close_of_their_endpoint,
    an_inject_arrives_while_its_sender_computes,
    a_long_message_is_truncated_with_an_error,
    a_receive_is_cancelled_until_it_has_its_message,
    messages_are_peeked_claimed_and_discarded,
    a_peek_sees_only_what_progress_has_brought,
    one_buffer_takes_many_messages,
    selective_completion_queues_what_asks_and_counts_all,
    a_send_can_wait_for_its_receive,
    memory_is_written_and_read,
    a_write_brings_its_data,
    access_beyond_a_registration_fails,
    a_registration_closes_while_its_peer_is_stopped,
    every_atomic_does_its_arithmetic,
    a_wait_sleeps_until_its_message,
    a_progress_thread_receives_while_its_owner_computes,
    delivery_is_complete_only_when_the_peer_has_progressed,
    threads_share_an_endpoint,
    a_dead_peer_gives_error_completions,
    a_receive_from_a_closed_peer_stays_until_it_is_cancelled,
]);

cases!(posix: [
    only_hints_that_work_are_met,
    many_addresses_open_nothing,
    bad_arguments_are_refused,
    reading_the_errors_of_a_counter_hides_no_success,
    many_receives_are_cancelled_in_linear_time,
]);

#[test]
fn the_log_shows_the_transport_of_each_peer_when_it_is_asked_to() {
    let Some(mut command) = command("tagged_and_untagged_messages_never_meet", "sm") else { return };
    assert_eq!(succeed(command.env_remove("FI_LOG_LEVEL")), "");
    let log = succeed(command.env("FI_LOG_LEVEL", " Info "));
    assert_eq!(log.matches(" by posix on memory").count(), 2, "{log}");
    assert!(!succeed(command.env("FI_LOG_PROV", "^uct")).contains("posix"));
}

#[test]
fn a_bad_setting_is_named() {
    let Some(mut command) = command("many_addresses_open_nothing", "posxi") else { return };
    let output = command.output().unwrap();
    assert!(!output.status.success() && printed(&output).contains("UCT_TLS"), "{}", printed(&output));
}
