//! The `cma` transport keeps the contract. Where the kernel forbids it, each case says that it was skipped.
#![cfg(feature = "cma")]

use uct::Settings;
use uct::settings::CMA_ANY_PTRACER;

uct_conformance::suite!(
    uct::Cma,
    optional = true,
    settings = Settings::default().with(&CMA_ANY_PTRACER, true).unwrap(),
);
