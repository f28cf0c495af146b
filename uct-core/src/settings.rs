use std::time::Duration;

pub use ucs::alloc::{ALLOC_METHODS, Method};
pub use ucs::racy::STREAM_FROM;
pub use ucs::settings::{Count, Entry, Setting, Size};

pub use crate::encryption::{Encrypt, Secret};
pub use crate::network::{DeviceList, PortRange};

/// The most endpoints that one iface has at once.
pub static MAX_ENDPOINTS: Setting<Count> =
    Setting::new("MAX_ENDPOINTS", "1048576", "Most endpoints that one iface has at once").range("1", "16e6");

/// The most regions that one endpoint imports at once.
pub static MAX_IMPORTS: Setting<Count> =
    Setting::new("MAX_IMPORTS", "65536", "Most regions that one endpoint imports, or lends, at once")
        .range("1", "16e6");

/// The most released imports that one endpoint keeps mapped.
pub static IMPORT_CACHE: Setting<Count> = Setting::new(
    "IMPORT_CACHE",
    "64",
    "Most released imports that one endpoint keeps mapped for their next use",
)
.range("0", "65536");

/// The most memory that the kept payloads of one iface take.
pub static KEEP_MAX: Setting<Size> =
    Setting::new("KEEP_MAX", "256M", "Most memory that the kept payloads of one iface take");

/// Writable bytes before each kept payload.
pub static KEEP_HEADROOM: Setting<Size> =
    Setting::new("KEEP_HEADROOM", "0", "Bytes before each kept payload, for the application's own header")
        .range("0", "64k");

/// How long a connection may go without an answer from the peer's kernel.
pub static CONNECT_TIMEOUT: Setting<Duration> = Setting::new(
    "CONNECT_TIMEOUT",
    "10s",
    "How long to try to reach a peer's socket, and how long a caller may stay silent",
)
.range("1ms", "3600s");

/// The network interfaces and verbs ports that may be used.
#[doc(alias = "UCX_NET_DEVICES")]
pub static NET_DEVICES: Setting<DeviceList> =
    Setting::new("NET_DEVICES", "all", "Network interfaces and verbs ports that may be used");

/// The most links that one endpoint uses at once.
#[doc(alias = "UCX_MAX_RNDV_RAILS")]
pub static MAX_RAILS: Setting<Count> = Setting::new(
    "MAX_RAILS",
    "4",
    "Most links, and most RDMA ports, that one endpoint uses at once; with 1 it has no failover",
)
.range("1", "8");

/// The TCP ports that ifaces listen on.
pub static TCP_PORT_RANGE: Setting<PortRange> =
    Setting::new("TCP_PORT_RANGE", "any", "TCP ports to listen on; each iface on a host needs one");

/// The time within which a peer is reported whose host has stopped answering.
pub static KEEPALIVE_TIMEOUT: Setting<Duration> = Setting::new(
    "KEEPALIVE_TIMEOUT",
    "20s",
    "Time within which a peer is reported whose host has stopped answering",
)
.range("5s", "600s");

/// The longest that dropping an iface waits for its peers to make room for what was sent.
pub static LINGER: Setting<Duration> = Setting::new(
    "LINGER",
    "inf",
    "Longest that dropping an iface waits for its peers to take what was sent; a peer that is given up on sees a failure",
);

/// Where to put a socket for peers in other network namespaces.
pub static SOCKET_DIR: Setting<String> = Setting::new(
    "SOCKET_DIR",
    "",
    "A directory of this host alone, shared with peers in other network namespaces, which abstract sockets do not reach",
);

/// The longest tagged message that is sent before its receive is known to be posted.
pub static TAG_EAGER_MAX: Setting<Size> = Setting::new(
    "TAG_EAGER_MAX",
    "16k",
    "Longest tagged message that is sent at once, if the transport's messages are that long",
)
.range("0", "16k");

/// The memory for all messages that wait for a receive.
pub static TAG_BUDGET: Setting<Size> = Setting::new(
    "TAG_BUDGET",
    "64M",
    "Memory for the messages that wait for a receive, beyond 32 KiB for each peer; past it, senders wait",
)
.range("64k", "1T");

/// The most requests that are under way or have an untaken result.
pub static TAG_MAX_POSTED: Setting<Count> = Setting::new(
    "TAG_MAX_POSTED",
    "16e6",
    "Most tagged sends and receives that are under way, or whose result has not been taken",
)
.range("1", "1e9");

/// The most sends that wait for room on one endpoint.
pub static TAG_MAX_QUEUED: Setting<Count> = Setting::new(
    "TAG_MAX_QUEUED",
    "65536",
    "Most tagged sends that wait for room on one endpoint; past it, a send would block",
)
.range("1", "1e9");

/// The longest message that a receive allocates memory for.
pub static TAG_MAX_ALLOC: Setting<Size> =
    Setting::new("TAG_MAX_ALLOC", "1G", "Longest tagged message that a receive allocates memory for");

/// Which TCP connections carry their data encrypted.
pub static ENCRYPT: Setting<Encrypt> = Setting::new(
    "ENCRYPT",
    "yes",
    "Whether TCP traffic that leaves the host is encrypted; no needs both sides, and always includes loopback",
);

/// What a listener and its clients must both know.
pub static LISTEN_SECRET: Setting<Secret> = Setting::new(
    "LISTEN_SECRET",
    "",
    "A secret without which a listener lets nobody in, and a client trusts no listener",
);

/// Whether an async iface, or a domain of the libfabric provider, has a thread that progresses it.
pub static PROGRESS_THREAD: Setting<bool> = Setting::new(
    "PROGRESS_THREAD",
    "no",
    "Whether a thread progresses async ifaces and the libfabric provider while the program computes",
);

/// All of the above.
#[doc(hidden)] // For sibling crates, and no part of the API.
pub static ALL: &[&dyn Entry] = &[
    &ALLOC_METHODS,
    &STREAM_FROM,
    &MAX_ENDPOINTS,
    &MAX_IMPORTS,
    &IMPORT_CACHE,
    &KEEP_MAX,
    &KEEP_HEADROOM,
    &CONNECT_TIMEOUT,
    &ENCRYPT,
    &LISTEN_SECRET,
    &NET_DEVICES,
    &MAX_RAILS,
    &TCP_PORT_RANGE,
    &KEEPALIVE_TIMEOUT,
    &LINGER,
    &PROGRESS_THREAD,
    &SOCKET_DIR,
    &TAG_EAGER_MAX,
    &TAG_BUDGET,
    &TAG_MAX_POSTED,
    &TAG_MAX_QUEUED,
    &TAG_MAX_ALLOC,
];
