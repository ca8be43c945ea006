//! Interfaces and their addresses.

use std::net::Ipv4Addr;

use nix::ifaddrs::getifaddrs;
use serde_json::{Value, json};

use super::file::read;

pub(super) fn facts() -> Value {
    let mut facts = json!({"default_ipv4": {}});
    let (mut names, mut all_v4, mut all_v6) = (Vec::new(), Vec::new(), Vec::new());
    let route = default_route(&read("/proc/net/route"));
    for entry in getifaddrs().into_iter().flatten() {
        let (name, address) = (entry.interface_name, entry.address);
        let key = name.replace(['-', ':'], "_");
        let device = |file: &str| read(format!("/sys/class/net/{name}/{file}"));
        if !names.contains(&name) && facts.get(&key).is_none() {
            let (mtu, active) = (device("mtu").parse::<u32>().ok(), device("operstate") != "down");
            facts[&key] = json!({"device": name, "macaddress": device("address"), "mtu": mtu, "active": active});
            names.push(name.clone());
        }
        if let Some(v6) = address.as_ref().and_then(|address| address.as_sockaddr_in6()) {
            all_v6.extend(Some(v6.ip()).filter(|ip| !ip.is_loopback()));
        }
        let v4 = |address: Option<nix::sys::socket::SockaddrStorage>| {
            Some(address?.as_sockaddr_in()?.ip())
        };
        let Some((ip, mask)) = v4(address).zip(v4(entry.netmask)) else { continue };
        all_v4.extend(Some(ip).filter(|ip| !ip.is_loopback()));
        if facts[&key].get("ipv4").is_some() {
            continue;
        }
        let prefix = mask.to_bits().count_ones().to_string();
        let mut details =
            json!({"address": ip, "netmask": mask, "network": ip & mask, "prefix": prefix});
        facts[&key]["ipv4"] = details.clone();
        if let Some((_, gateway)) = route.as_ref().filter(|(interface, _)| *interface == name) {
            details["interface"] = name.as_str().into();
            details["gateway"] = json!(gateway);
            details["macaddress"] = device("address").into();
            facts["default_ipv4"] = details;
        }
    }
    facts["interfaces"] = json!(names);
    facts["all_ipv4_addresses"] = json!(all_v4);
    facts["all_ipv6_addresses"] = json!(all_v6);
    facts
}

/// The interface and the gateway of the first route to everywhere.
fn default_route(table: &str) -> Option<(String, Ipv4Addr)> {
    table.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [interface, "00000000", gateway, _, _, _, _, "00000000", ..] => {
            Some((interface.into(), u32::from_str_radix(gateway, 16).ok()?.to_ne_bytes().into()))
        }
        _ => None,
    })
}
