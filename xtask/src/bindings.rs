//! Regenerates the checked-in bindings of C headers.

use std::fs;
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};
use clap::builder::PossibleValuesParser;

use crate::shell::{output, workspace};

/// A header, and what is wanted of it.
struct Header {
    include: &'static str,
    /// The file to write, from the root of the workspace.
    path: &'static str,
    /// Patterns of the items to keep. The types that those use come with them.
    items: &'static [&'static str],
    /// Types that are used only through pointers, or never read.
    opaque: &'static [&'static str],
    /// Types whose layout differs between architectures, and which the `libc` crate has right for each.
    from_libc: &'static [&'static str],
}

const HEADERS: &[Header] = &[
    Header {
        include: "infiniband/verbs.h",
        path: "uct-ib/src/verbs/sys.rs",
        items: &[
            "ibv_(fork_init|(get|free)_device_list|(open|close)_device|query_(device|port|gid|pkey))",
            "ibv_((alloc|dealloc)_pd|(reg|dereg)_mr|(create|destroy)_(comp_channel|cq|srq|qp))",
            "ibv_(get_cq_event|ack_cq_events|modify_qp|is_fork_initialized|(get|ack)_async_event)",
            "ibv_(port_attr|device_cap_flags|access_flags|qp_attr_mask|send_flags|wc_flags)",
            "IBV_LINK_LAYER_ETHERNET|ib_uverbs_query_port_flags",
        ],
        opaque: &["ibv_ah", "ibv_wq", "ibv_mw_bind", "_ibv_device_ops"],
        from_libc: &["pthread_cond_t", "pthread_mutex_t"],
    },
    Header {
        include: "xpmem.h",
        path: "uct-mm/src/xpmem/sys.rs",
        items: &["xpmem_.*", "XPMEM_(RDONLY|RDWR|PERMIT_MODE)"],
        opaque: &[],
        from_libc: &[],
    },
];

/// Regenerate the bindings of C headers. Needs the headers, libclang, and `cargo install bindgen-cli`
///
/// CPATH names further directories of headers, such as that of xpmem.h.
#[derive(clap::Args)]
pub(crate) struct Bindings {
    /// Write nothing, and fail if a file would change
    #[arg(long)]
    check: bool,
    /// The headers to read [default: all]
    #[arg(value_name = "HEADER", value_parser = PossibleValuesParser::new(HEADERS.iter().map(|header| header.include)))]
    headers: Vec<String>,
}

impl Bindings {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        let is_chosen = |header: &&Header| {
            self.headers.is_empty() || self.headers.iter().any(|name| name == header.include)
        };
        for header in HEADERS.iter().filter(is_chosen) {
            let (path, text) = (workspace().join(header.path), header.generate()?);
            if self.check {
                ensure!(fs::read_to_string(&path)? == text, "{} is not what bindgen gives", header.path);
            } else {
                fs::write(&path, text).with_context(|| format!("cannot write {}", header.path))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Header {
    fn generate(&self) -> anyhow::Result<String> {
        let mut bindgen = Command::new("bindgen");
        // An empty file, as clang then finds the header by its own search path.
        bindgen.arg("/dev/null");
        bindgen.args(["--no-doc-comments", "--no-layout-tests", "--disable-header-comment"]);
        bindgen.args([
            "--no-prepend-enum-name",
            "--with-derive-default",
            "--merge-extern-blocks",
            "--use-core",
        ]);
        bindgen.args(["--rust-target", env!("CARGO_PKG_RUST_VERSION"), "--rust-edition", "2024"]);
        bindgen.arg("--rustfmt-configuration-file").arg(workspace().join("rustfmt.toml"));
        for (flag, names) in [
            ("--allowlist-item", self.items),
            ("--opaque-type", self.opaque),
            ("--blocklist-type", self.from_libc),
        ] {
            bindgen.args(names.iter().flat_map(|name| [flag, name]));
        }
        // The insides of the types that `libc` provides.
        bindgen.args(["--blocklist-type", "__(pthread|atomic)_.*"]);
        bindgen.args(["--", "-x", "c", "-include", self.include]);
        let code = output(&mut bindgen).context("bindgen failed; `cargo install bindgen-cli` installs it")?;
        let imports: String = self.from_libc.iter().map(|name| format!("use libc::{name};\n")).collect();
        let imports = if imports.is_empty() { imports } else { imports + "\n" };
        Ok(format!(
            "//! What is used of `<{}>`, for 64-bit Linux. Do not edit: `cargo xtask bindings` writes it.\n\
             #![allow(dead_code, nonstandard_style, unreachable_pub, unsafe_code)]\n\
             #![allow(clippy::all, clippy::undocumented_unsafe_blocks)]\n\n{imports}{}\n",
            self.include,
            code.trim(),
        ))
    }
}
