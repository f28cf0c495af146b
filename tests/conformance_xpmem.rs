//! The `xpmem` transport keeps the contract. Without the real driver, each case says that it was skipped.
#![cfg(feature = "xpmem")]

mod support;

uct_conformance::suite!(
    uct::Xpmem,
    optional = true,
    forge = |address| support::with_another_secret("xpmem", address),
);

mod unguarded {
    uct_conformance::cases!(
        uct::Xpmem,
        optional = true,
        settings = uct::Settings::default().with(&uct::settings::XPMEM_GUARD, false).unwrap(),
        forge = |address| crate::support::with_another_secret("xpmem", address),
    );
}
