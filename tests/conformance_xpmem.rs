//! The `xpmem` transport keeps the contract. Without the real driver, each case says that it was skipped.
#![cfg(feature = "xpmem")]

uct_conformance::suite!(uct::Xpmem, optional = true,);

mod unguarded {
    uct_conformance::cases!(
        uct::Xpmem,
        optional = true,
        settings = uct::Settings::default().with(&uct::settings::XPMEM_GUARD, false).unwrap(),
    );
}
