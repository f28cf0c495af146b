//! The list of cases. One that is missing here is dead code, which the compiler reports.

/// As [`suite!`](crate::suite), but leaves the global allocator alone. Use it for a second suite in one binary,
/// inside a module, or where the binary has its own allocator.
#[macro_export]
macro_rules! cases {
    ($transport:ty $(, $option:ident = $value:expr)* $(,)?) => {
        fn conformance_subject() -> $crate::Subject {
            $crate::Subject::of::<$transport>()$(.$option($value))*
        }

        $crate::each_case!($crate::define_tests);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! define_tests {
    ($($area:ident { $($case:ident)* })*) => {$(
        mod $area {$(
            #[test]
            fn $case() {
                $crate::case!(super::conformance_subject(), $crate::cases::entry::$area::$case);
            }
        )*}
    )*};
}

#[doc(hidden)]
#[macro_export]
macro_rules! each_case {
    ($define:path) => {
        $define! {
            connect {
                one_call_gives_both_sides_the_one_endpoint
                an_iface_reaches_itself
                both_sides_connect_at_once
                each_of_many_callers_is_answered_on_its_own_endpoint
                close_delivers_and_completes_all_that_was_accepted
                both_sides_close_at_once_and_connect_again
                is_connected_follows_the_life_of_an_endpoint
                closing_while_connecting_ends_the_endpoint
                dropping_an_iface_closes_its_endpoints
                a_malformed_address_is_refused_and_says_how
                a_caller_with_the_wrong_secret_is_refused
            }
            messages {
                every_kind_carries_every_length
                kinds_mix_in_one_order
                a_long_stream_arrives_whole_and_in_order
                bcopy_sends_what_was_packed_not_what_was_reserved
                they_leave_at_once_or_when_progress_or_the_batch_ends
                a_batch_that_fills_the_endpoint_loses_nothing
                kept_payloads_have_headroom_and_outlive_the_iface
                keeping_too_much_names_the_limit
            }
            flow {
                would_block_sends_nothing_and_writable_follows
                writable_follows_although_a_later_send_succeeds
                a_refused_send_packs_nothing_and_returns_its_buffer
                pause_in_a_handler_holds_the_very_next_message
                a_paused_endpoint_stalls_no_other
                both_sides_flood_and_handlers_reply
                pending_operations_are_bounded_and_each_completes_once
            }
            rma {
                every_put_writes_its_bytes_and_no_others
                every_get_reads_the_right_bytes
                a_list_may_have_as_many_spans_as_stated
                a_scope_lends_plain_slices_until_it_ends
                imports_are_counted_and_accepted_operations_outlive_them
                rights_hold
                one_sided_access_needs_no_progress_by_the_target
            }
            imports {
                a_direct_pointer_reaches_the_region_and_outlives_it
                released_mappings_are_kept_by_last_use_until_their_owner_drops_them
                a_borrowed_region_is_let_go_at_its_release
            }
            atomics {
                every_operation_changes_its_word_and_no_other
                blocking_calls_take_only_their_own_completions
                a_misaligned_word_is_refused
                one_sided_atomics_need_no_progress_by_the_target
                contenders_lose_no_update
            }
            ordering {
                a_finished_flush_means_that_the_data_is_there
                flush_all_waits_for_every_endpoint
                a_put_that_fails_at_the_target_fails_the_next_flush
                a_fence_puts_a_put_ahead_of_a_message
                a_fence_puts_data_ahead_of_its_flag
                a_fence_keeps_a_later_put_out_of_a_get
            }
            sleep {
                data_wakes_it
                room_wakes_it
                a_request_and_its_completion_wake_it
                a_connection_a_close_and_a_death_wake_it
                work_that_is_already_there_prevents_sleep
                an_idle_or_stalled_iface_stays_asleep
                no_wake_up_for_data_is_lost
                no_wake_up_for_room_is_lost
            }
            peers {
                a_thousand_killed_senders_harm_no_other
                all_that_was_flushed_arrives_before_the_report
                a_killed_receiver_frees_a_blocked_sender_and_its_buffers
                a_blocking_call_returns_when_its_target_dies
                a_forked_child_does_not_hide_its_parents_death
                stopped_paused_and_busy_peers_resume_whole
                a_death_at_any_step_of_the_handshake_is_an_error_in_time
                an_old_address_or_key_never_reaches_a_new_process
            }
            leaving {
                a_dropped_iface_waits_for_a_peer_that_computes
                two_full_ifaces_can_be_dropped_at_once
                the_death_of_the_peer_ends_the_wait
                linger_bounds_the_wait
                a_panic_does_not_wait
                an_aborted_peer_is_not_waited_for_and_sees_a_failure
                abort_fails_what_is_pending_without_the_peer
            }
            keys {
                an_edited_key_gains_no_length_or_rights
                a_region_for_writing_cannot_be_read
            }
            misuse {
                too_much_gives_the_size_and_the_limit
                an_access_past_the_end_gives_the_end_and_the_limit
                a_malformed_key_is_refused_and_says_how
                a_dropped_region_never_exposes_reused_memory
                a_stale_or_foreign_handle_is_an_error
                a_panic_in_a_handler_loses_only_its_event
                a_panic_while_packing_sends_nothing
                a_panic_in_a_scope_waits_for_the_lent_slice
                a_peer_that_panics_has_failed_not_closed
                forgetting_a_handle_only_leaks
                a_misspelt_or_bad_setting_is_named
            }
            guest {
                inherited_handles_are_inert_and_the_parent_is_unharmed
                a_child_can_make_regions_whatever_the_parents_threads_did
                it_starts_no_thread_and_every_fd_closes_on_exec
                a_dropped_iface_leaves_no_fd_or_shared_mapping
            }
            limits {
                one_put_and_one_get_move_over_two_gib
                too_few_fds_are_named_and_endpoints_keep_working
                a_connection_that_lacks_fds_names_the_limit
                the_limit_on_endpoints_is_named_on_both_sides
                the_limit_on_imports_is_named
                nothing_is_allocated_per_operation
            }
        }
    };
}

macro_rules! define_entries {
    ($($area:ident { $($case:ident)* })*) => {
        pub mod entry {$(
            pub mod $area {$(
                pub fn $case(t: &crate::Test) {
                    crate::cases::$area::$case(t);
                }
            )*}
        )*}
    };
}

each_case!(define_entries);
