//! The same cases on a test double, and on the real driver where there is one.
#![allow(unsafe_code)]

mod cases;
pub(super) mod double;
mod guard;

use uct_core::transport::Setup;
use uct_core::{Settings, SetupError, Transport};

use super::Xpmem;
use crate::settings::XPMEM_GUARD;

uct_core::iface! {
    /// The transport on the double. Only the processes of a case may open it.
    struct XpmemDouble;
}

impl Transport for XpmemDouble {
    const NAME: &'static str = Xpmem::NAME;

    fn add_to(setup: &mut Setup, device: Option<&str>) -> Result<(), SetupError> {
        double::install();
        Xpmem::add_to(setup, device)
    }
}

fn without_the_guard() -> Settings {
    Settings::default().with(&XPMEM_GUARD, false).unwrap()
}

macro_rules! run {
    ($subject:expr; $($case:ident)*) => {$(
        #[test]
        fn $case() {
            uct_conformance::case!($subject, |t| {
                drop(t.node());
                crate::xpmem::tests::cases::$case(t);
            });
        }
    )*};
}

macro_rules! common_cases {
    ($subject:expr) => {
        run! { $subject;
            any_address_and_length_can_be_exported
            only_whole_writable_pages_are_exported_safely
            a_read_only_permit_attaches_nothing
            an_export_outlives_its_region_and_iface_until_the_importer_lets_go
            by_default_each_operation_on_a_dead_exporter_fails_and_no_other
            guarded_copies_of_any_length_and_alignment_are_exact
        }
    };
}

/// The cases whose processes must not have installed the guard.
macro_rules! unguarded_cases {
    ($subject:expr) => {
        run! { $subject;
            any_address_and_length_can_be_exported
            without_the_guard_a_dead_exporter_takes_its_importer_down
            the_guard_passes_other_faults_on
        }
    };
}

/// The cases of the conformance suite in which the back end has a part.
macro_rules! conformance {
    ($settings:expr) => {
        fn conformance_subject() -> uct_conformance::Subject {
            uct_conformance::Subject::of::<crate::xpmem::tests::XpmemDouble>().settings($settings)
        }

        uct_conformance::define_tests! {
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
            }
            atomics {
                every_operation_changes_its_word_and_no_other
                a_misaligned_word_is_refused
                contenders_lose_no_update
            }
            misuse {
                a_dropped_region_never_exposes_reused_memory
            }
            guest {
                inherited_handles_are_inert_and_the_parent_is_unharmed
                a_dropped_iface_leaves_no_fd_or_shared_mapping
            }
        }
    };
}

mod on_the_double {
    common_cases!(conformance_subject());
    run!(conformance_subject(); a_failure_half_way_undoes_the_earlier_steps);
    conformance!(uct_core::Settings::default());

    mod unguarded {
        unguarded_cases!(conformance_subject());
        conformance!(crate::xpmem::tests::without_the_guard());
    }
}

mod on_the_real_driver {
    fn subject() -> uct_conformance::Subject {
        uct_conformance::Subject::of::<crate::Xpmem>().optional(true)
    }

    common_cases!(subject());
    run! { subject();
        another_user_is_refused_unless_the_group_is_let_in
        a_forked_child_opens_the_device_close_on_exec
    }

    mod unguarded {
        unguarded_cases!(super::subject().settings(crate::xpmem::tests::without_the_guard()));
    }
}
