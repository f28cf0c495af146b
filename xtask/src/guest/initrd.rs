//! The files that the guest starts with.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::shell::{output, run};

/// The name of the archive.
pub(super) const FILE: &str = "initrd";

/// Makes the archive in `scratch`. The guest loads `modules` in their order, and gives `job` to `job.sh`.
pub(super) fn build(scratch: &Path, modules: &[PathBuf], job: &[OsString]) -> Result<()> {
    let root = scratch.join("root");
    for directory in ["bin", "host", "modules"] {
        fs::create_dir_all(root.join(directory))?;
    }
    fs::copy("/bin/busybox", root.join("bin/busybox"))?;
    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;
    fs::write(root.join("job.sh"), include_str!("job.sh"))?;
    // Each word ends with a NUL, so no shell ever interprets one.
    let words: Vec<_> = job.iter().flat_map(|word| [word.as_bytes(), b"\0"]).collect();
    fs::write(root.join("job.words"), words.concat())?;

    for (index, module) in modules.iter().enumerate() {
        let name = module.file_name().unwrap_or_default().to_string_lossy();
        let name: String =
            name.chars().take_while(|&c| c.is_ascii_alphanumeric() || "_-".contains(c)).collect();
        let copy = File::create(root.join(format!("modules/{index:04}-{name}.ko")))?;
        // A module that is not compressed passes through.
        run(Command::new("xz").arg("-dcf").stdin(File::open(module)?).stdout(copy))?;
    }

    let list = scratch.join("list");
    fs::write(&list, output(Command::new("find").arg(".").current_dir(&root))?)?;
    run(Command::new("cpio")
        .args(["--create", "--format=newc", "--quiet"])
        .current_dir(&root)
        .stdin(File::open(list)?)
        .stdout(File::create(scratch.join(FILE))?))
}
