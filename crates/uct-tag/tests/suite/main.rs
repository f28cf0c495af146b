//! Tagged messaging between real processes, on every transport. One that a machine lacks says that it was skipped.

mod budget;
mod faults;
mod flow;
mod handles;
mod lab;
mod lengths;
mod matching;
mod memory;
mod model;
mod stalls;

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
                lengths::a_message_that_is_too_long_stays_unless_it_may_be_truncated,
                memory::every_kind_of_source_reaches_every_kind_of_sink,
                memory::a_scope_that_panics_loses_no_message,
                memory::a_scope_waits_for_both_halves_of_an_exchange,
                memory::a_span_outlives_its_region,
                matching::a_probe_sees_what_a_receive_would_get,
                matching::a_receive_can_be_cancelled_until_it_has_its_message,
                matching::a_synchronous_send_ends_only_after_its_receive,
                model::matching_agrees_with_two_plain_lists,
                flow::a_direction_without_credit_still_carries_answers,
                flow::both_sides_can_flood,
                faults::a_death_fails_exactly_the_operations_of_that_peer,
                faults::senders_that_are_killed_at_random_leave_a_prefix,
                faults::what_was_sent_before_a_close_can_be_received_after_it,
                faults::sends_that_finished_reach_a_late_receiver_after_their_process_has_returned,
                handles::handles_are_tested_and_awaited_in_any_order,
                handles::a_send_that_is_cancelled_does_not_arrive,
                handles::slices_come_back_and_are_posted_again,
                handles::a_scope_reports_a_failure_unless_its_body_has_seen_it,
                handles::a_scope_reports_a_transfer_whose_peer_died,
                handles::two_that_leave_their_scopes_with_an_error_do_not_wait_for_each_other,
                handles::posted_sends_queue_in_order_up_to_their_limit,
                handles::a_claimed_message_goes_to_no_other_receive,
                stalls::a_client_that_stops_holds_up_no_other,
                stalls::deadlines_hold_while_the_peer_is_stopped,
                stalls::a_short_message_passes_a_long_one_of_another_tag,
                stalls::a_send_that_has_returned_needs_no_more_progress,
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
    budget::one_peer_may_use_the_whole_budget_and_others_keep_their_reserve,
    budget::what_departed_peers_left_stays_and_at_last_keeps_new_ones_out,
    budget::memory_goes_back_when_its_messages_are_received,
    budget::active_messages_that_nobody_polls_are_bounded_and_none_is_lost,
    budget::many_messages_are_found_under_many_masks,
);
suite!(sysv: Sysv, &[];);
suite!(cma: Cma, &[PTRACE];
    lengths::a_message_can_be_longer_than_four_gib,
    faults::messages_arrive_after_cross_memory_attach_is_denied,
    stalls::bytes_arrive_while_their_owner_computes,
);
suite!(xpmem: Xpmem, &[];);
suite!(tcp: Tcp, &[LOOPBACK];
    lengths::a_message_can_be_longer_than_four_gib,
    budget::one_peer_may_use_the_whole_budget_and_others_keep_their_reserve,
    budget::what_departed_peers_left_stays_and_at_last_keeps_new_ones_out,
    budget::active_messages_that_nobody_polls_are_bounded_and_none_is_lost,
);
suite!(rc: Rc, &[LOOPBACK, ("UCT_KEEPALIVE_TIMEOUT", "5s")];
    faults::messages_arrive_when_memory_cannot_be_pinned,
    memory::a_buffer_is_registered_once_however_often_it_is_used,
);
suite!(auto: Worker, &[LOOPBACK, PTRACE];
    faults::messages_arrive_after_cross_memory_attach_is_denied,
    memory::eager_messages_allocate_nothing,
    stalls::bytes_arrive_while_their_owner_computes,
);

mod alone {
    use super::*;

    cases!(Loopback, &[]; lengths::an_iface_can_send_to_itself, model::matching_agrees_with_two_plain_lists);
}
