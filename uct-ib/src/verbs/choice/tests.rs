use ucs::settings::{Count, Size};

use super::Fabric::{InfiniBand, RoceV1, RoceV2};
use super::*;

const IPV4: &str = "::ffff:192.0.2.1";

fn found<'a>(device: &'a str, table: &[(Fabric, &str)]) -> Found<'a> {
    let gid = |(index, &(fabric, address)): (u8, &(Fabric, &str))| Gid {
        address: address.parse().unwrap(),
        index,
        fabric,
        on_bridge: false,
    };
    let limits =
        ibv_device_attr { max_srq_wr: 64, max_qp_rd_atom: 16, max_qp_init_rd_atom: 16, ..Default::default() };
    let attr = ibv_port_attr { state: IBV_PORT_ACTIVE, active_mtu: IBV_MTU_2048, ..Default::default() };
    let gids = (0..).zip(table).map(gid).collect();
    Found { device, number: 1, limits, attr, gids, pkeys: vec![Pkey(0xffff)], megabits: 25_000 }
}

fn in_state(state: ibv_port_state, found: Found<'_>) -> Found<'_> {
    Found { attr: ibv_port_attr { state, ..found.attr }, ..found }
}

fn gid_of(found: Found<'_>) -> u8 {
    judge(found, &Settings::default()).unwrap().gid.index
}

fn choose<const N: usize>(ports: [Found<'_>; N], wanted: &str) -> String {
    let candidate = |it: Found<'_>| (format!("{}:{}", it.device, it.number), judge(it, &Settings::default()));
    port(ports.map(candidate).into(), wanted).map_or_else(|why| why.to_string(), |port| port.name)
}

#[test]
fn a_routable_roce_v2_gid_beats_empty_link_local_and_v1_ones() {
    let table = [
        (RoceV1, "fe80::1"),
        (RoceV2, "fe80::1"),
        (RoceV2, "::"),
        (RoceV2, "fe80::"),
        (RoceV2, "::ffff:169.254.0.9"),
        (RoceV2, "2001:db8::1"),
        (RoceV1, IPV4),
        (RoceV2, IPV4),
    ];
    assert_eq!(gid_of(found("a", &table)), 7);
    assert_eq!(gid_of(found("a", &table[..6])), 5, "with IPv6 only");
    assert_eq!(gid_of(found("a", &table[..4])), 1, "with no address");
    assert_eq!(gid_of(found("a", &table[..1])), 0, "with RoCE v1 only");
}

#[test]
fn a_bridge_or_loopback_address_is_second_best() {
    let table =
        [(RoceV2, "fe80::1"), (RoceV2, "::ffff:172.17.0.1"), (RoceV2, "::ffff:127.0.0.2"), (RoceV2, IPV4)];
    let bridged = |table| {
        let mut found = found("a", table);
        found.gids[1].on_bridge = true;
        found
    };
    assert_eq!(gid_of(bridged(&table)), 3);
    assert_eq!(gid_of(bridged(&table[..2])), 1);
}

#[test]
fn the_setting_overrides_the_gid_but_cannot_name_an_empty_one() {
    let table = [(RoceV2, "fe80::1"), (RoceV2, "::"), (RoceV2, IPV4)];
    let at = |index| {
        judge(found("a", &table), &Settings::default().with(&IB_GID_INDEX, Some(Count(index))).unwrap())
    };
    assert_eq!(at(0).unwrap().gid.index, 0);
    assert_eq!(
        at(1).unwrap_err().to_string(),
        "cannot use a:1: the port has no GID at index 1; \
         set UCT_IB_GID_INDEX to auto, or to one of: 0 (RoCE v2, fe80::1), 2 (RoCE v2, 192.0.2.1)"
    );
}

#[test]
fn the_mtu_is_the_smaller_of_the_ports_and_the_settings() {
    for (most, shown) in [(4096, "2048"), (1500, "1024"), (256, "256")] {
        let settings = Settings::default().with(&IB_MTU, Size(most)).unwrap();
        let details = judge(found("a", &[(RoceV2, IPV4)]), &settings).unwrap().details();
        assert_eq!(details, [("GID", "0 (RoCE v2, 192.0.2.1)".to_owned()), ("MTU", shown.to_owned())]);
    }
}

#[test]
fn the_default_port_is_active_then_far_reaching_then_fast() {
    let routable = |name| found(name, &[(RoceV2, IPV4)]);
    let fast = |found| Found { megabits: 400_000, ..found };
    assert_eq!(choose([in_state(IBV_PORT_DOWN, fast(routable("a"))), routable("b")], ""), "b:1");
    assert_eq!(choose([fast(found("a", &[(RoceV2, "fe80::1")])), routable("b")], ""), "b:1");
    assert_eq!(choose([routable("a"), found("b", &[(InfiniBand, "fe80::1")])], "auto"), "b:1");
    assert_eq!(choose([routable("a"), fast(routable("b"))], ""), "b:1");
    assert_eq!(choose([routable("b"), routable("a")], ""), "a:1");
}

#[test]
fn a_name_overrides_the_default_and_never_falls_back() {
    let ports = || {
        let port = |name, number| Found { number, ..found(name, &[(RoceV2, IPV4)]) };
        [port("mlx5_0", 1), in_state(IBV_PORT_DOWN, port("mlx5_1", 1)), port("mlx5_1", 2)]
    };
    for wanted in ["mlx5_1", "mlx5_1:2", " MLX5_1 / 2 "] {
        assert_eq!(choose(ports(), wanted), "mlx5_1:2");
    }
    assert!(choose(ports(), "mlx5_1:1").starts_with("cannot use mlx5_1:1: the port is down"));
    for wanted in ["mlx5", "mlx5_0:2", "mlx5_0:", ":1"] {
        assert!(choose(ports(), wanted).ends_with("choose one of: mlx5_0:1, mlx5_1:2, mlx5_1:1"), "{wanted}");
    }
}

#[test]
fn a_port_of_no_use_says_why() {
    let infiniband = || found("a", &[(InfiniBand, "fe80::1")]);
    assert!(choose([in_state(IBV_PORT_INIT, infiniband())], "").contains("subnet manager"));
    assert!(choose([found("a", &[(RoceV2, "::"), (RoceV2, "fe80::")])], "").contains("has no GID"));
    assert!(choose([Found { limits: Default::default(), ..infiniband() }], "").contains("shared receive"));
}
