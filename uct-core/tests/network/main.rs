//! `Network` on real interfaces, in network namespaces that the tests make.

mod choice;
mod host;
mod loss;
#[path = "../../../tests/support/netns.rs"]
mod netns;
