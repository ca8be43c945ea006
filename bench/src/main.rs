//! Runs hostq beside its peers, on one machine in one run. `scripts/bench` is the way in.

mod hosts;
mod machine;
mod node_peer;
mod plot;
mod pool_workers;
mod process;
mod redis;
mod relay;
mod report;
mod rig;
mod rows;
mod sshd;

use std::{env, fs};

use anyhow::{Result, bail};

use crate::report::Row;

type Group = fn() -> Result<Vec<Row>>;

const GROUPS: [(&str, Group); 13] = [
    ("pools", rows::pools::measure),
    ("python", rows::python::measure),
    ("throughput", rows::throughput::measure),
    ("spawn", rows::spawn::measure),
    ("latency", rows::latency::measure),
    ("ansible", rows::ansible::measure),
    ("files", rows::files::measure),
    ("memory", rows::memory::measure),
    ("growth", rows::growth::measure),
    ("store", rows::store::measure),
    ("server", rows::server::measure),
    ("driver", rows::driver::measure),
    ("fleet", rows::fleet::measure),
];

fn main() -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    match args.split_first() {
        Some((verb, rest)) if verb == hosts::VERB => return hosts::serve(rest),
        Some((verb, rest)) if verb == pool_workers::VERB => return pool_workers::serve(rest),
        Some((verb, _)) if verb == relay::VERB => return relay::serve(),
        _ => {}
    }
    let names = GROUPS.map(|(name, _)| name);
    if let Some(unknown) = args.iter().find(|arg| !names.contains(&arg.as_str())) {
        bail!("there is no group {unknown:?}; the groups are {}", names.join(", "));
    }
    let mut rows = Vec::new();
    for (name, measure) in
        GROUPS.iter().filter(|(name, _)| args.is_empty() || args.iter().any(|arg| arg == name))
    {
        eprintln!("measuring {name}");
        for row in measure()? {
            eprintln!("{row}");
            rows.push(row);
        }
    }
    println!("{}\n\n{}", report::table(&rows), machine::describe()?);
    if let Some(path) = env::var_os("HOSTQ_BENCH_PLOT") {
        fs::write(path, plot::svg(&rows))?;
    }
    Ok(())
}
