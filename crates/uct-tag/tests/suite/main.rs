//! Tagged messaging between real processes, on every transport. One that a machine lacks says that it was skipped.

mod faults;
#[path = "../../../../tests/fixtures/mod.rs"]
mod fixtures;
mod flow;
mod lab;
mod lengths;
mod matching;
mod memory;
mod model;
mod strangers;
mod wire;

use lab::Lab;
use uct_conformance::{CountingAllocator, Subject, case};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

macro_rules! cases {
    ($type:ident, $vars:expr; $($module:ident::$case:ident),* $(,)?) => {$(
        #[test]
        fn $case() {
            let subject = Subject::of::<uct::$type>().settings(lab::settings($vars)).optional(true);
            case!(subject, |t| $module::$case(&Lab::new::<uct::$type>(t, $vars)));
        }
    )*};
}

macro_rules! suite {
    ($name:ident: $type:ident, $vars:expr; $($more:tt)*) => {
        mod $name {
            use super::*;

            cases!($type, $vars;
                lengths::slices_of_every_length_arrive,
                lengths::an_iface_can_send_to_itself,
                lengths::a_short_sink_is_filled_and_gives_an_error,
                memory::every_kind_of_source_reaches_every_kind_of_sink,
                memory::a_scope_waits_for_what_is_under_way_and_ends_the_rest,
                memory::a_scope_waits_for_both_halves_of_an_exchange,
                memory::a_span_outlives_its_region,
                matching::a_probe_sees_what_a_receive_would_get,
                matching::a_receive_can_be_cancelled_until_it_has_its_message,
                matching::a_synchronous_send_ends_only_after_its_receive,
                model::matching_agrees_with_two_plain_lists,
                flow::unexpected_messages_are_bounded_and_hold_up_no_control_message,
                flow::both_sides_can_flood,
                faults::a_death_fails_exactly_the_operations_of_that_peer,
                faults::senders_that_are_killed_at_random_leave_a_prefix,
                faults::what_was_sent_before_a_close_can_be_received_after_it,
                faults::sends_that_finished_reach_a_late_receiver_after_their_process_has_returned,
                strangers::a_peer_is_given_only_the_bytes_of_its_message,
                $($more)*
            );
        }
    };
}

const PTRACE: (&str, &str) = ("UCT_CMA_ANY_PTRACER", "yes");
const LOOPBACK: (&str, &str) = ("UCT_NET_DEVICES", "lo");

suite!(posix: Posix, &[];
    lengths::a_message_can_be_longer_than_four_gib,
    memory::eager_messages_allocate_nothing,
    flow::a_receive_ends_only_when_its_answer_has_left,
    strangers::a_peer_that_never_reads_gets_no_new_credit,
    strangers::a_peer_that_breaks_the_protocol_fails_alone,
    strangers::random_messages_harm_nothing,
);
suite!(sysv: Sysv, &[];);
suite!(cma: Cma, &[PTRACE];
    lengths::a_message_can_be_longer_than_four_gib,
    faults::messages_arrive_after_cross_memory_attach_is_denied,
    strangers::random_messages_harm_nothing,
);
suite!(xpmem: Xpmem, &[];);
suite!(tcp: Tcp, &[LOOPBACK]; lengths::a_message_can_be_longer_than_four_gib);
suite!(rc: Rc, &[LOOPBACK, ("UCT_KEEPALIVE_TIMEOUT", "5s")];
    faults::messages_arrive_when_memory_cannot_be_pinned,
    memory::a_buffer_is_registered_once_however_often_it_is_used,
);
suite!(auto: Worker, &[LOOPBACK, PTRACE]; faults::messages_arrive_after_cross_memory_attach_is_denied);

mod alone {
    use super::*;

    cases!(Loopback, &[]; lengths::an_iface_can_send_to_itself, model::matching_agrees_with_two_plain_lists);
}
