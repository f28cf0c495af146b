//! Gives the library the name `libuct-fi.so`, which cargo cannot: the name of a crate has no hyphen.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // libfabric unloads its providers, but handlers of `fork` and the monitor's thread outlive that.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let profile_dir = out_dir.ancestors().find(|it| it.ends_with("build")).and_then(|it| it.parent());
    let link = profile_dir.expect("it lies below the profile's directory").join("libuct-fi.so");
    match symlink("libuct_provider.so", link) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
