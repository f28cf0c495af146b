//! Where an iface listens: on an abstract socket, and on one in `UCT_SOCKET_DIR` if that is set.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType};
use ucs::os::{PrivateFd, Process};
use uct_core::transport::{Identity, open_address, seal_address};
use uct_core::{Error, Result, Settings, SetupError};

use crate::settings::SOCKET_DIR;

/// A socket has this ending until it listens, so that no other process takes it for abandoned.
const UNREADY: &str = "new";
const READY: &str = "sock";

#[derive(Debug)]
pub(super) struct Place {
    /// Anyone can list sockets, so this says nothing of the iface's identity.
    name: u64,
    directory: Option<PathBuf>,
    owner: Process,
}

impl Place {
    pub(super) fn listen(settings: &Settings) -> Result<(Self, Vec<PrivateFd>), SetupError> {
        let mut place = Self { name: ucs::os::random_id(), directory: None, owner: Process::current() };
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

    pub(super) fn address(&self, transport: &str, identity: Identity) -> Vec<u8> {
        let directory = self.directory.as_deref().map_or(&[][..], |path| path.as_os_str().as_bytes());
        seal_address(transport, &[&identity.to_bytes()[..], &self.name.to_le_bytes(), directory].concat())
    }

    /// Who is at `address`, and the sockets to try. A container may have their directory under our path.
    pub(super) fn routes(&self, transport: &str, address: &[u8]) -> Result<(Identity, Vec<SocketAddrAny>)> {
        let mut body = open_address(transport, address)?;
        let identity = Identity::read(&mut body).map_err(Error::BadAddress)?;
        let name = body.u64().map_err(Error::BadAddress)?;
        let mut routes = vec![abstract_address(name)?.into()];
        if let theirs @ [_, ..] = body.rest() {
            let theirs = Path::new(OsStr::from_bytes(theirs));
            let directories =
                self.directory.as_deref().filter(|&ours| ours != theirs).into_iter().chain([theirs]);
            let paths = directories.map(|directory| socket_path(directory, name, READY));
            routes.extend(paths.filter_map(|path| SocketAddrUnix::new(path).ok()).map(SocketAddrAny::from));
        }
        Ok((identity, routes))
    }
}

impl Drop for Place {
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
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    PrivateFd::open(|| net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None))
        .map_err(|errno| Error::os("socket", errno))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::ADDRESS_1;

    #[test]
    fn addresses_are_read_and_written_as_in_version_1() {
        let unnamed = SocketAddrUnix::new_abstract_name(b"uct-000000000000abcd").unwrap();
        let named = SocketAddrUnix::new("/nonexistent/uct-000000000000abcd.sock").unwrap();
        let both = [unnamed, named].map(SocketAddrAny::from);
        let plain = ["posix", "sysv", "cma", "xpmem"].map(|transport| (transport, transport, None));
        for (name, transport, directory) in plain.into_iter().chain([(
            "posix with a directory",
            "posix",
            Some(PathBuf::from("/nonexistent")),
        )]) {
            let expected = &both[..1 + usize::from(directory.is_some())];
            let place = Place { name: 0xabcd, directory, owner: Process::current() };
            let address = ADDRESS_1.get(name);
            let (identity, routes) = place.routes(transport, &address).unwrap();
            assert_eq!((&routes[..], place.address(transport, identity)), (expected, address));
        }
    }
}
