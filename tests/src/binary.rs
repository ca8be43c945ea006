use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

static BINARY: LazyLock<Result<PathBuf, String>> =
    LazyLock::new(|| match env::var_os("HOSTQ_TEST_BINARY") {
        Some(path) => Path::new(&path)
            .canonicalize()
            .map_err(|error| format!("HOSTQ_TEST_BINARY={path:?}: {error}")),
        None => build("--bin", "hostq"),
    });

/// The `hostq` binary, built from the sources as they are now. `HOSTQ_TEST_BINARY` names another.
pub fn hostq_binary() -> &'static Path {
    BINARY.as_ref().unwrap_or_else(|error| panic!("{error}"))
}

/// One of the programs in `examples/rust`, built from the sources as they are now.
pub fn example_binary(name: &str) -> PathBuf {
    build("--example", name).unwrap_or_else(|error| panic!("{error}"))
}

/// Cargo builds a binary only for its own package's tests, so we ask for it.
fn build(kind: &str, name: &str) -> Result<PathBuf, String> {
    let mut cargo = Command::new(env!("CARGO"));
    // With the workspace and a test selected, features unify as under `cargo test --workspace`, and
    // nothing is built twice.
    cargo
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))
        .args(["build", "--workspace", kind, name, "--test", "e2e"])
        .arg("--message-format=json-render-diagnostics")
        .args((!cfg!(debug_assertions)).then_some("--release"));
    // These describe the test's package. Some build scripts run again when they change.
    for (name, _) in env::vars_os() {
        let about_us =
            ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_CRATE_", "CARGO_PRIMARY_", "OUT_DIR"];
        if about_us.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().map_err(|error| format!("cannot run cargo: {error}"))?;
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|artifact| output.status.success() && artifact["target"]["name"] == name)
        .find_map(|artifact| artifact["executable"].as_str().map(PathBuf::from))
        .ok_or_else(|| format!("cannot build {name}:\n{}", String::from_utf8_lossy(&output.stderr)))
}
