//! The guest's kernel, unpacked in the user's cache directory.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::apt;
use crate::shell::{output, run, user_cache};

/// For the host's files, soft-RoCE, and virtual interfaces.
const MODULES: &[&str] =
    &["virtio_pci", "9pnet_virtio", "9p", "crc32_generic", "rdma_rxe", "rdma_ucm", "dummy", "veth"];

/// The file that marks a directory as complete.
const READY: &str = "ready";

pub(super) struct Kernel {
    root: PathBuf,
    release: String,
}

impl Kernel {
    /// The kernel of the meta-package `package`, which is downloaded the first time.
    pub(super) fn get(package: &str) -> Result<Self> {
        let is_plain = package.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        ensure!(
            is_plain && package.starts_with("linux-image-"),
            "--kernel takes a package such as linux-image-amd64, not {package:?}"
        );
        let cache = user_cache()?.join("uct-guest");
        let root = cache.join(package);
        if !root.join(READY).exists() {
            fetch(package, &cache, &root).with_context(|| format!("cannot unpack {package} in {cache:?}"))?;
        }
        Self::at(&root).with_context(|| format!("{root:?} is damaged; remove it"))
    }

    fn at(root: &Path) -> Result<Self> {
        let release = root.join("lib/modules").read_dir()?.next().context("the kernel has no modules")??;
        Ok(Self { root: root.to_owned(), release: release.file_name().to_string_lossy().into_owned() })
    }

    pub(super) fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// The files of the modules that the guest needs, each after those that it depends on.
    pub(super) fn modules(&self) -> Result<Vec<PathBuf>> {
        let mut modprobe = Command::new("/sbin/modprobe");
        // The host's configuration would add options and commands.
        modprobe.args(["--config", "/dev/null", "--show-depends", "--set-version", &self.release]);
        let steps = output(modprobe.arg("--dirname").arg(&self.root).arg("--all").args(MODULES))?;
        let mut files = Vec::new();
        for file in steps.lines().filter_map(|step| step.trim().strip_prefix("insmod ")).map(PathBuf::from) {
            if !files.contains(&file) {
                files.push(file);
            }
        }
        Ok(files)
    }
}

/// Works beside `root` and then renames, so that no other run sees half a kernel.
fn fetch(package: &str, cache: &Path, root: &Path) -> Result<()> {
    fs::create_dir_all(cache)?;
    let draft = tempfile::tempdir_in(cache)?;
    apt::unpack_kernel(package, draft.path())?;
    if !draft.path().join("lib").exists() {
        symlink("usr/lib", draft.path().join("lib"))?;
    }
    run(Command::new("/sbin/depmod").arg("-b").arg(draft.path()).arg(Kernel::at(draft.path())?.release))?;
    fs::write(draft.path().join(READY), "")?;
    if !root.join(READY).exists() {
        let _ = fs::remove_dir_all(root);
        fs::rename(&draft, root)?;
    }
    Ok(())
}
