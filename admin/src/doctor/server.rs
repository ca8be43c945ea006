//! The server's settings, and whether the hosts trust its key.

use hostq_link::{BrokerError, Link};
use hostq_producer::Host;

use super::{
    finding::{Finding, Level},
    keys, workers,
};
use crate::settings::Settings;

/// It finds nothing unless there is a `[server]` table. `hosts` are those that this user may ask.
pub async fn check(
    link: &Link,
    settings: &Settings,
    hosts: Option<&[Host]>,
) -> Result<Vec<Finding>, BrokerError> {
    let server = &settings.server;
    if server.db.is_none() {
        return Ok(Vec::new());
    }
    let mut findings = Vec::new();
    let is_exposed = server.listen.is_some_and(|address| !address.ip().is_loopback());
    let has_tls = server.tls_cert.is_some()
        || server.public_url.as_ref().is_some_and(|url| url.starts_with("https:"));
    if is_exposed && !has_tls {
        let why = "it listens beyond loopback with no TLS, so tokens cross the network unencrypted";
        findings.push(Finding::warning(
            "",
            why,
            "set tls_cert and tls_key, or put a proxy in front",
        ));
    }
    findings.extend(
        server
            .trust
            .as_deref()
            .map(|path| keys::trust_file(path, "the server signs nobody's work")),
    );
    match settings.server_key().transpose().zip(settings.server_key_file()) {
        None => findings.push(Finding::ok("", "it has no key, so it only reads")),
        Some((key, path)) => {
            let (key, finding) = keys::opened(key, path, "make one with `hostq keygen PATH`");
            findings.push(finding);
            if let Some((key, hosts)) = key.zip(hosts) {
                let answers = workers::check_trust_and_clocks(link, hosts, &key).await?.into_iter();
                findings.extend(
                    answers.filter(|it| it.check == "key" || matches!(it.level, Level::Ok)),
                );
            }
        }
    }
    Ok(findings.into_iter().map(|finding| Finding { check: "server", ..finding }).collect())
}
