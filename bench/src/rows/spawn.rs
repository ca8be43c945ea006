//! Supervised processes a second, beside bare ones.

use anyhow::Result;

use crate::{
    report::{Row, Series, Target},
    rig::{Rig, in_turns},
};

const RUNS: usize = 2000;

pub fn measure() -> Result<Vec<Row>> {
    let rig = Rig::with_workers(&["host"]);
    let items = rig.items(RUNS);
    let [ours, xargs] = in_turns(
        5,
        [
            &mut || {
                Ok(RUNS as f64
                    / rig.time_job(&["host", "--each", &items, "--", "/bin/true"], RUNS)?)
            },
            // In as small an environment as a task's, since a large one slows every exec.
            &mut || {
                Ok(RUNS as f64
                    / rig.time("env", &["-i", "xargs", "-P2", "-n1", "-a", &items, "/bin/true"])?)
            },
        ],
    )?;
    let row =
        Row::new("2,000 runs of `/bin/true`, supervised", "runs/s", ours, Target::AtLeast(0.7));
    Ok(vec![row.beside(Series::new("`xargs -P2 -n1`", xargs))])
}
