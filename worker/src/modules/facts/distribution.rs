//! The distribution, by the names that Ansible gives it.

use std::path::Path;

use serde_json::{Value, json};

use super::file::read;

/// The ID in os-release, Ansible's name for it, and its family.
const KNOWN: [(&str, &str, &str); 15] = [
    ("debian", "Debian", "Debian"),
    ("raspbian", "Debian", "Debian"),
    ("ubuntu", "Ubuntu", "Debian"),
    ("rhel", "RedHat", "RedHat"),
    ("centos", "CentOS", "RedHat"),
    ("fedora", "Fedora", "RedHat"),
    ("rocky", "Rocky", "RedHat"),
    ("almalinux", "AlmaLinux", "RedHat"),
    ("ol", "OracleLinux", "RedHat"),
    ("amzn", "Amazon", "RedHat"),
    ("sles", "SLES", "Suse"),
    ("suse", "SuSE", "Suse"),
    ("arch", "Archlinux", "Archlinux"),
    ("alpine", "Alpine", "Alpine"),
    ("gentoo", "Gentoo", "Gentoo"),
];

pub(super) fn facts() -> Value {
    let release = Some(read("/etc/os-release")).filter(|text| !text.is_empty());
    let mut facts = describe(
        &release.unwrap_or_else(|| read("/usr/lib/os-release")),
        &read("/etc/debian_version"),
    );
    let managers = [
        ("apt-get", "apt"),
        ("dnf5", "dnf5"),
        ("dnf", "dnf"),
        ("yum", "yum"),
        ("zypper", "zypper"),
        ("apk", "apk"),
        ("pacman", "pacman"),
    ];
    let is_here = |program: &str| {
        ["/usr/bin", "/sbin"].iter().any(|folder| Path::new(folder).join(program).exists())
    };
    let is_native = |name: &str| name != "apt" || facts["os_family"] != "RedHat";
    let manager = managers.into_iter().find(|(program, name)| is_here(program) && is_native(name));
    facts["pkg_mgr"] = manager.map_or("unknown", |(_, name)| name).into();
    facts
}

fn describe(os_release: &str, debian_version: &str) -> Value {
    let field = |key: &str| {
        let value = os_release.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        value.map(|value| value.trim_matches(['"', '\''])).filter(|value| !value.is_empty())
    };
    let known = |id: &str| KNOWN.into_iter().find(|(known, ..)| *known == id);
    let own = field("ID").and_then(known);
    let name = own.map(|(_, name, _)| name).or(field("NAME")).unwrap_or("NA");
    let relative = own.or_else(|| field("ID_LIKE")?.split(' ').find_map(known));
    let is_point_release =
        name == "Debian" && debian_version.starts_with(|c: char| c.is_ascii_digit());
    let version =
        if is_point_release { debian_version } else { field("VERSION_ID").unwrap_or("NA") };
    let in_brackets = || field("VERSION")?.split_once('(')?.1.strip_suffix(')');
    json!({
        "distribution": name,
        "distribution_version": version,
        "distribution_major_version": version.split('.').next(),
        "distribution_release": field("VERSION_CODENAME").or_else(in_brackets).unwrap_or("NA"),
        "os_family": relative.map_or(name, |(.., family)| family),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_distribution_has_ansibles_name_and_its_relatives_family() {
        for (os_release, expected) in [
            (
                "ID=debian\nVERSION_ID=\"12\"\nVERSION_CODENAME=bookworm",
                "Debian 12.7 12 bookworm Debian",
            ),
            (
                "ID=ubuntu\nID_LIKE=debian\nVERSION_ID=\"24.04\"\nVERSION_CODENAME=noble",
                "Ubuntu 24.04 24 noble Debian",
            ),
            (
                "ID=\"rocky\"\nVERSION=\"9.4 (Blue Onyx)\"\nVERSION_ID=\"9.4\"",
                "Rocky 9.4 9 Blue Onyx RedHat",
            ),
            (
                "NAME=\"openSUSE Leap\"\nID=opensuse-leap\nID_LIKE=\"suse opensuse\"",
                "openSUSE Leap NA NA NA Suse",
            ),
        ] {
            let facts = super::describe(os_release, "12.7");
            let values: Vec<_> =
                facts.as_object().unwrap().values().filter_map(|v| v.as_str()).collect();
            assert_eq!(values.join(" "), expected);
        }
    }
}
