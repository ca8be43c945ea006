//! The kernel, the machine's names, and its date and time.

use std::{env, path::Path};

use jiff::{Zoned, tz::TimeZone};
use serde_json::{Value, json};

use super::file::read;

pub(super) fn facts() -> Value {
    let kernel = |name: &str| read(format!("/proc/sys/kernel/{name}"));
    let (nodename, hosts) = (kernel("hostname"), read("/etc/hosts"));
    let mut lines = hosts
        .lines()
        .map(|line| line.split('#').next().unwrap_or_default().split_whitespace().skip(1));
    let aliases = lines.find(|names| names.clone().any(|name| name == nodename));
    let fqdn =
        aliases.and_then(|mut names| names.find(|name| name.contains('.'))).unwrap_or(&nodename);
    let machine =
        Some(kernel("arch")).filter(|arch| !arch.is_empty()).unwrap_or(env::consts::ARCH.into());
    let init = read("/proc/1/comm");
    let service_mgr = match () {
        () if init == "systemd" || Path::new("/run/systemd/system").is_dir() => "systemd",
        () if Path::new("/sbin/openrc").exists() => "openrc",
        () if Path::new("/etc/init.d").is_dir() => "sysvinit",
        () => "service",
    };
    let selinux = match read("/sys/fs/selinux/enforce").as_str() {
        "" => json!({"status": "disabled"}),
        mode => {
            json!({"status": "enabled", "mode": if mode == "1" { "enforcing" } else { "permissive" }})
        }
    };
    let resolver = read("/etc/resolv.conf");
    let setting = |key: &str| {
        resolver
            .lines()
            .filter_map(|line| line.strip_prefix(key))
            .flat_map(str::split_whitespace)
            .collect::<Vec<_>>()
    };
    json!({
        "system": kernel("ostype"),
        "kernel": kernel("osrelease"),
        "kernel_version": kernel("version"),
        "machine": machine,
        "architecture": if machine.starts_with('i') && machine.ends_with("86") { "i386" } else { &machine },
        "userspace_bits": usize::BITS.to_string(),
        "machine_id": read("/etc/machine-id"),
        "nodename": nodename,
        "hostname": nodename.split('.').next(),
        "fqdn": fqdn,
        "domain": fqdn.split_once('.').map_or("", |(_, domain)| domain),
        "service_mgr": service_mgr,
        "selinux": selinux,
        "fips": read("/proc/sys/crypto/fips_enabled") == "1",
        "dns": {"nameservers": setting("nameserver "), "search": setting("search ")},
    })
}

pub(super) fn date_time(now: &Zoned) -> Value {
    let utc = now.with_time_zone(TimeZone::UTC);
    let formats = [
        ("year", now, "%Y"),
        ("month", now, "%m"),
        ("day", now, "%d"),
        ("weekday", now, "%A"),
        ("weekday_number", now, "%w"),
        ("weeknumber", now, "%W"),
        ("hour", now, "%H"),
        ("minute", now, "%M"),
        ("second", now, "%S"),
        ("epoch", now, "%s"),
        ("epoch_int", now, "%s"),
        ("date", now, "%Y-%m-%d"),
        ("time", now, "%H:%M:%S"),
        ("iso8601", &utc, "%Y-%m-%dT%H:%M:%SZ"),
        ("iso8601_micro", &utc, "%Y-%m-%dT%H:%M:%S.%6fZ"),
        ("iso8601_basic", now, "%Y%m%dT%H%M%S%6f"),
        ("iso8601_basic_short", now, "%Y%m%dT%H%M%S"),
        ("tz", now, "%Z"),
        ("tz_offset", now, "%z"),
    ];
    formats
        .into_iter()
        .map(|(name, time, format)| (name, time.strftime(format).to_string()))
        .collect()
}
