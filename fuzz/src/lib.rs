//! What the fuzz targets share.

pub mod input;
pub mod scripted;

use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use ucs::os::PrivateFd;
// The included files look for these here.
use uct::{Malformed, Settings};

/// Writes `seeds` into the corpus, which is the first directory on the command line.
pub fn sow(seeds: impl IntoIterator<Item = Vec<u8>>) {
    let Some(corpus) = std::env::args_os().skip(1).map(PathBuf::from).find(|path| path.is_dir()) else {
        return;
    };
    for (number, seed) in seeds.into_iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

/// Settings from these variables alone.
pub fn settings(vars: &[(&str, &str)]) -> Settings {
    Settings::from_vars(&uct_tag::settings::schema(), vars.iter().copied()).unwrap().0
}

/// A socket for the code under test, and the end that the target writes to. Neither blocks.
pub fn socket_pair() -> (PrivateFd, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    [&ours, &theirs].into_iter().for_each(|end| end.set_nonblocking(true).unwrap());
    (private(ours), theirs)
}

/// `fd`, as the library holds its own.
pub fn private(fd: impl Into<std::os::fd::OwnedFd>) -> PrivateFd {
    PrivateFd::open(|| Ok::<_, ()>(fd.into())).unwrap()
}

/// The address that has this body.
pub fn seal_address(body: &[u8]) -> Vec<u8> {
    scripted::format::Format { magic: *b"UCTA", version: 2 }.seal(body)
}
