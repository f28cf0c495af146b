//! Which of a peer's addresses to call, and in what order.

use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};

use super::interface::Interface;
use super::location::{Candidate, Location, Stack};

/// The most addresses that are tried. They are tried side by side.
const MAX_ROUTES: usize = 8;

/// What this side knows of itself.
#[derive(Clone, Debug)]
pub(super) struct Viewpoint {
    pub(super) stack: Stack,
    pub(super) chosen: Vec<Interface>,
    /// Those that are down, or that the user left out.
    pub(super) unused: Vec<Interface>,
}

/// Best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Prospect {
    Neighbour,
    Routed,
    Doubtful,
    NeighbouringBridge,
    Bridge,
}

impl Viewpoint {
    pub(super) fn routes(&self, peer: &Location) -> Vec<SocketAddr> {
        let mut candidates: Vec<_> = peer.candidates.iter().collect();
        if peer.stack != self.stack {
            let same_host = peer.stack.is_probably_on_host_of(self.stack);
            candidates.retain(|candidate| self.may_call(candidate.ip));
            candidates.sort_by_key(|it| (self.prospect(it, same_host), Reverse(self.megabits_to(it.ip))));
        } else if candidates.iter().any(|candidate| candidate.ip.is_loopback()) {
            candidates.retain(|candidate| candidate.ip.is_loopback());
        }
        candidates.iter().take(MAX_ROUTES).map(|candidate| SocketAddr::new(candidate.ip, peer.port)).collect()
    }

    /// An address of `peer` for each chosen interface that is on a subnet with it, best first.
    pub(super) fn links(&self, peer: &Location) -> Vec<SocketAddr> {
        let (mut links, mut used) = (self.routes(peer), Vec::new());
        links.retain(|link| {
            let is_bridge = peer.candidates.iter().any(|it| it.ip == link.ip() && it.on_container_bridge);
            let ours = self.interface_to(link.ip()).filter(|ours| !is_bridge && !ours.is_container_bridge());
            let name =
                ours.map(|ours| &ours.name).filter(|name| peer.stack != self.stack && !used.contains(name));
            name.map(|name| used.push(name)).is_some()
        });
        links
    }

    /// Whether `ip` of `peer` is better than the address that was `called` `by` an interface: it is on a faster link, or one of the
    /// two sides has left the other link out.
    pub(super) fn beats(&self, ip: IpAddr, (called, by): (IpAddr, &Interface), peer: &Location) -> bool {
        if peer.stack == self.stack || called.is_loopback() {
            return false;
        }
        let same_host = peer.stack.is_probably_on_host_of(self.stack);
        let is_neighbour = peer
            .candidates
            .iter()
            .any(|it| it.ip == ip && self.prospect(it, same_host) == Prospect::Neighbour);
        let we_shun_it = self.unused.iter().any(|unused| unused.name == by.name);
        let it_shuns_it = peer.candidates.iter().all(|it| it.ip != called);
        we_shun_it || (is_neighbour && (it_shuns_it || self.megabits_to(ip) > Some(by.megabits)))
    }

    /// Of several on one subnet, the kernel takes the first.
    pub(super) fn interface_to(&self, ip: IpAddr) -> Option<&Interface> {
        self.chosen.iter().find(|ours| ours.is_neighbour_of(ip))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Interface> {
        self.chosen.iter().chain(&self.unused)
    }

    fn megabits_to(&self, ip: IpAddr) -> Option<u64> {
        self.chosen.iter().filter(|ours| ours.is_neighbour_of(ip)).map(|ours| ours.megabits).max()
    }

    /// Whether a call to `ip` would leave this stack, and by a chosen interface.
    fn may_call(&self, ip: IpAddr) -> bool {
        let is_ours = ips(&self.chosen).chain(ips(&self.unused)).any(|ours| ours == ip);
        let has_source = ips(&self.chosen).any(|ours| !ours.is_loopback() && ours.is_ipv4() == ip.is_ipv4());
        let is_left_out = self.unused.iter().any(|unused| unused.is_up && unused.is_neighbour_of(ip))
            && !self.chosen.iter().any(|chosen| chosen.is_neighbour_of(ip));
        !ip.is_loopback() && !is_ours && has_source && !is_left_out
    }

    fn prospect(&self, candidate: &Candidate, same_host: bool) -> Prospect {
        let is_near = |interface: &Interface| interface.is_neighbour_of(candidate.ip);
        // Our bridge leads to this host's containers, although another host's have the same subnet.
        let is_neighbour =
            self.chosen.iter().any(|ours| is_near(ours) && (same_host || !ours.is_container_bridge()));
        match (candidate.on_container_bridge, is_neighbour) {
            (false, true) => Prospect::Neighbour,
            (false, false) if self.all().any(is_near) => Prospect::Doubtful,
            (false, false) => Prospect::Routed,
            (true, true) => Prospect::NeighbouringBridge,
            (true, false) => Prospect::Bridge,
        }
    }
}

fn ips(interfaces: &[Interface]) -> impl Iterator<Item = IpAddr> {
    interfaces.iter().flat_map(|interface| &interface.subnets).map(|subnet| subnet.ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: Stack = Stack(1 << 48 | 1);
    const CONTAINER: Stack = Stack(1 << 48 | 2);
    const ELSEWHERE: Stack = Stack(2 << 48 | 1);
    const HOST: &[&str] = &["lo 127.0.0.1/8 ::1/128", "eth0 10.0.0.1/24", "docker0 172.17.0.1/16"];

    /// A star marks the peer's bridges.
    fn routes(chosen: &[&str], unused: &[&str], stack: Stack, peer: &str) -> String {
        let [chosen, unused] =
            [chosen, unused].map(|list| list.iter().copied().map(Interface::described).collect());
        let candidate = |word: &str| Candidate {
            ip: word.trim_end_matches('*').parse().unwrap(),
            on_container_bridge: word.ends_with('*'),
        };
        let peer = Location { stack, port: 1, candidates: peer.split_whitespace().map(candidate).collect() };
        let routes = Viewpoint { stack: HERE, chosen, unused }.routes(&peer);
        routes.iter().map(|route| route.ip().to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn loopback_serves_the_same_stack_and_no_other() {
        assert_eq!(routes(HOST, &[], HERE, "10.0.0.1 127.0.0.1 ::1"), "127.0.0.1 ::1");
        assert_eq!(routes(HOST, &[], CONTAINER, "127.0.0.2 ::1"), "");
        assert_eq!(routes(HOST, &[], ELSEWHERE, "127.0.0.2 ::1"), "");
    }

    #[test]
    fn a_peer_here_that_shuns_loopback_is_called_where_it_listens() {
        assert_eq!(routes(HOST, &[], HERE, "10.0.0.1"), "10.0.0.1");
    }

    #[test]
    fn neighbours_come_first_bridges_last_and_our_own_addresses_never() {
        let peer = "172.17.0.1* 172.18.0.1* 192.0.2.2 10.0.0.1 10.0.0.2";
        assert_eq!(routes(HOST, &[], ELSEWHERE, peer), "10.0.0.2 192.0.2.2 172.18.0.1");
        assert_eq!(routes(&HOST[..2], &["docker0 172.17.0.1/16 down"], ELSEWHERE, "172.17.0.1*"), "");
    }

    #[test]
    fn our_bridge_leads_only_to_our_containers() {
        assert_eq!(routes(HOST, &[], CONTAINER, "192.0.2.2 172.17.0.2"), "172.17.0.2 192.0.2.2");
        assert_eq!(routes(HOST, &[], ELSEWHERE, "172.17.0.2 192.0.2.2"), "192.0.2.2 172.17.0.2");
        let inside = &["eth0 172.18.0.2/16"];
        assert_eq!(routes(inside, &[], CONTAINER, "172.17.0.1* 172.18.0.1*"), "172.18.0.1 172.17.0.1");
    }

    #[test]
    fn the_subnets_of_unused_interfaces_are_avoided() {
        let unused = &["eth1 10.1.0.1/24", "eth2 10.2.0.1/24 down"];
        assert_eq!(routes(HOST, unused, ELSEWHERE, "10.1.0.2 10.2.0.2 192.0.2.2"), "192.0.2.2 10.2.0.2");
        assert_eq!(routes(&HOST[..1], &HOST[1..], ELSEWHERE, "10.0.0.2 192.0.2.2"), "");
    }

    #[test]
    fn only_families_that_we_have_are_called() {
        let peer = "10.0.0.2 fd01::2 fd00::2";
        assert_eq!(routes(&[HOST[0], "eth0 fd00::1/64"], &[], ELSEWHERE, peer), "fd00::2 fd01::2");
        assert_eq!(routes(HOST, &[], ELSEWHERE, peer), "10.0.0.2");
    }

    #[test]
    fn the_faster_link_comes_first() {
        let mut chosen = Vec::from(["eth0 10.0.0.1/24", "eth1 10.1.0.1/24"].map(Interface::described));
        (chosen[0].megabits, chosen[1].megabits) = (1000, 100_000);
        let at = |ip: &str| Candidate { ip: ip.parse().unwrap(), on_container_bridge: false };
        let peer = Location { stack: ELSEWHERE, port: 1, candidates: vec![at("10.0.0.2"), at("10.1.0.2")] };
        assert_eq!(
            Viewpoint { stack: HERE, chosen, unused: Vec::new() }.routes(&peer)[0].ip(),
            at("10.1.0.2").ip
        );
    }

    #[test]
    fn only_a_faster_link_beats_the_one_that_was_called() {
        let mut chosen = Vec::from(["eth0 10.0.0.1/24", "eth1 10.1.0.1/24"].map(Interface::described));
        let [other, called] = ["10.0.0.2", "10.1.0.2"].map(|ip| ip.parse().unwrap());
        let candidates = Vec::from([other, called].map(|ip| Candidate { ip, on_container_bridge: false }));
        let peer = Location { stack: ELSEWHERE, port: 1, candidates };
        for (megabits, expected) in [(100, false), (1000, false), (10_000, true)] {
            (chosen[0].megabits, chosen[1].megabits) = (megabits, 1000);
            let viewpoint = Viewpoint { stack: HERE, chosen: chosen.clone(), unused: Vec::new() };
            assert_eq!(viewpoint.beats(other, (called, &chosen[1]), &peer), expected);
        }
    }

    #[test]
    fn a_link_is_an_interface_on_a_subnet_with_the_peer() {
        let chosen =
            ["eth0 10.0.0.1/24 fd00::1/64", "eth1 10.1.0.1/24", "eth2 10.1.0.3/24", "docker0 172.17.0.1/16"];
        let viewpoint =
            Viewpoint { stack: HERE, chosen: chosen.map(Interface::described).into(), unused: Vec::new() };
        let ips = ["10.0.0.2", "fd00::2", "10.1.0.2", "10.1.0.4", "172.17.0.2", "192.0.2.2"];
        let candidates =
            Vec::from(ips.map(|ip| Candidate { ip: ip.parse().unwrap(), on_container_bridge: false }));
        let links = |stack| viewpoint.links(&Location { stack, port: 1, candidates: candidates.clone() });
        assert_eq!(links(CONTAINER), ["10.0.0.2:1", "10.1.0.2:1"].map(|link| link.parse().unwrap()));
        assert_eq!(links(HERE), []);
    }

    #[test]
    fn the_bound_keeps_the_best() {
        let many: String = (1..16).map(|host| format!("192.0.2.{host} ")).collect();
        let routes = routes(HOST, &[], ELSEWHERE, &(many + "10.0.0.2"));
        assert!(routes.starts_with("10.0.0.2 ") && routes.split(' ').count() == MAX_ROUTES, "{routes}");
    }
}
