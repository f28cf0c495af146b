//! Builds the C programs, and has them find the provider.

use std::env;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use crate::netns::skip;

/// Where this variable is set, a test whose program cannot be built fails instead of being skipped.
const REQUIRED: &str = "REQUIRE_LIBFABRIC";

/// It holds the programs and `libuct-fi.so`.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("provider");
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    let library = env::current_exe().unwrap().with_file_name("libuct_provider.so");
    symlink(library, folder.join("libuct-fi.so")).unwrap();
    folder
});

/// A program, or what is missing to build it.
pub(crate) struct Program(Result<PathBuf, String>);

impl Program {
    /// Builds all sources in a folder of this name, if `compiler` finds `header`.
    pub(crate) fn build(
        name: &str,
        compiler: &str,
        (header, packages): (&str, &str),
        flags: &[&str],
    ) -> Self {
        let probe = Command::new(compiler).args(["-E", "-xc", "/dev/null", "-include", header]).output();
        if !probe.is_ok_and(|output| output.status.success()) {
            return Self(Err(format!("it needs {compiler} and {header} (Debian: {packages})")));
        }
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name);
        let sources = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let (mut command, program) = (Command::new(compiler), FOLDER.join(name));
        command.args(["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-o"]).arg(&program);
        succeed(
            command.args(sources.filter(|path| path.extension().is_some_and(|it| it == "c"))).args(flags),
        );
        Self(Ok(program))
    }

    /// `None` means that the test was skipped.
    pub(crate) fn path(&self) -> Option<&Path> {
        let lacking = |why: &&String| {
            assert!(env::var_os(REQUIRED).is_none(), "{REQUIRED} is set, but {why}");
            skip(why);
        };
        self.0.as_deref().inspect_err(lacking).ok()
    }
}

pub(crate) fn on_provider(command: &mut Command) -> &mut Command {
    command.env("FI_PROVIDER_PATH", &*FOLDER).env("FI_PROVIDER", "uct")
}

pub(crate) fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// Returns all that it printed.
#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, printed(&output));
    printed(&output)
}
