//! Runs cases on each transport that listeners and async calls are tested on.

/// Makes a test of each `fn(&Test)`, in a module for each transport.
macro_rules! on_each_transport {
    ($($case:ident),+ $(,)?) => {
        #[cfg(feature = "posix")]
        on_each_transport!(posix: uct_conformance::Subject::of::<uct::Posix>() => $($case)+);
        #[cfg(feature = "tcp")]
        on_each_transport!(tcp: uct_conformance::Subject::of::<uct::Tcp>().device("lo") => $($case)+);
        // With `cma`, no put or get would ever be pending.
        on_each_transport!(auto: uct_conformance::Subject::of::<uct::Worker>().device("lo").settings(
            uct::Settings::default().with(&uct::settings::TLS, "^cma".parse().unwrap()).unwrap()
        ) => $($case)+);
    };
    ($transport:ident: $subject:expr => $($case:ident)+) => {
        mod $transport {
            $(#[test]
            fn $case() {
                uct_conformance::case!($subject, super::$case);
            })+
        }
    };
}
