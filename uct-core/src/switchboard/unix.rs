//! Where an iface listens for peers of its host: on an abstract socket, and on one in `UCT_SOCKET_DIR` if that is set.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketAddrUnix};
use siphasher::sip::SipHasher;
use ucs::os::{PrivateFd, Process};

use super::address::Address;
use crate::network::bind::stream_socket;
use crate::settings::SOCKET_DIR;
use crate::{Error, Result, Settings, SetupError};

/// A socket has this ending until it listens, so that no other process takes it for abandoned.
const UNREADY: &str = "new";
const READY: &str = "sock";

#[derive(Debug)]
pub(super) struct UnixSockets {
    name: u64,
    pub(super) directory: Option<PathBuf>,
    owner: Process,
}

impl UnixSockets {
    pub(super) fn listen(iface: u64, settings: &Settings) -> Result<(Self, Vec<PrivateFd>), SetupError> {
        let mut place = Self { name: name_of(iface), directory: None, owner: Process::current() };
        let listener = abstract_address(place.name).and_then(|address| listen_at(&address));
        let mut listeners = vec![listener.map_err(|error| SetupError::new("listen for peers", error))?];
        let directory = settings.get(&SOCKET_DIR);
        if !directory.is_empty() {
            listeners.push(place.listen_in(Path::new(&directory)).map_err(|error| {
                SetupError::new(format!("make a socket in {directory:?}"), error)
                    .with_remedy("set UCT_SOCKET_DIR to a writable directory with a path of at most 80 bytes")
            })?);
        }
        Ok((place, listeners))
    }

    fn listen_in(&mut self, directory: &Path) -> Result<PrivateFd, Box<dyn std::error::Error + Send + Sync>> {
        let directory = std::path::absolute(directory)?;
        let [unready, ready] = [UNREADY, READY].map(|ending| socket_path(&directory, self.name, ending));
        SocketAddrUnix::new(&ready)?;
        fs::create_dir_all(&directory)?;
        remove_abandoned(&directory);
        let listener = listen_at(&SocketAddrUnix::new(&unready)?)?;
        // As with the abstract socket, it is the address's secret that keeps others out.
        let published = fs::set_permissions(&unready, Permissions::from_mode(0o666))
            .and_then(|()| fs::rename(&unready, ready));
        published.inspect_err(|_| _ = fs::remove_file(&unready))?;
        self.directory = Some(directory);
        Ok(listener)
    }

    /// The sockets to try for a peer. A container may have its directory under our path.
    pub(super) fn routes(&self, peer: &Address) -> Vec<SocketAddrAny> {
        let (name, theirs) = (name_of(peer.identity.iface), peer.directory.as_deref());
        let directories =
            self.directory.as_deref().filter(|&ours| Some(ours) != theirs).into_iter().chain(theirs);
        let named =
            directories.filter_map(|directory| SocketAddrUnix::new(socket_path(directory, name, READY)).ok());
        abstract_address(name).into_iter().chain(named).map(SocketAddrAny::from).collect()
    }
}

/// Anyone can list sockets, so a name does not give the iface's id away.
fn name_of(iface: u64) -> u64 {
    SipHasher::new().hash(&iface.to_le_bytes())
}

impl Drop for UnixSockets {
    fn drop(&mut self) {
        if let Some(directory) = self.directory.as_ref().filter(|_| self.owner.is_current()) {
            let _ = fs::remove_file(socket_path(directory, self.name, READY));
        }
    }
}

fn abstract_address(name: u64) -> Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("uct-{name:016x}").as_bytes()).map_err(|e| Error::os("bind", e))
}

fn socket_path(directory: &Path, name: u64, ending: &str) -> PathBuf {
    directory.join(format!("uct-{name:016x}.{ending}"))
}

fn socket() -> Result<PrivateFd> {
    stream_socket(AddressFamily::UNIX).map_err(|errno| Error::os("socket", errno))
}

fn listen_at(address: &SocketAddrUnix) -> Result<PrivateFd> {
    let socket = socket()?;
    net::bind(&socket, address).map_err(|errno| Error::os("bind", errno))?;
    net::listen(&socket, i32::MAX).map_err(|errno| Error::os("listen", errno))?;
    Ok(socket)
}

/// Removes the sockets of ifaces whose processes were killed, and nothing else.
fn remove_abandoned(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if is_abandoned(directory, &entry) == Some(true) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn is_abandoned(directory: &Path, entry: &fs::DirEntry) -> Option<bool> {
    let (path, file_name, metadata) = (entry.path(), entry.file_name(), entry.metadata().ok()?);
    let (name, ending) = file_name.to_str()?.strip_prefix("uct-")?.split_once('.')?;
    let is_old = || metadata.modified().ok()?.elapsed().ok().map(|age| age > Duration::from_secs(60));
    Some(
        path == socket_path(directory, u64::from_str_radix(name, 16).ok()?, ending)
            && metadata.file_type().is_socket()
            && (ending == READY || (ending == UNREADY && is_old()?))
            && net::connect(socket().ok()?, &SocketAddrUnix::new(path).ok()?) == Err(Errno::CONNREFUSED),
    )
}
