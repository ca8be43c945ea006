//! A fleet to measure, and a stopwatch for whole processes.

use std::{
    env,
    ffi::OsStr,
    fs::File,
    ops::Deref,
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hostq_producer::{Broker, Client, Key};
use hostq_tests::{Fleet, hostq_binary};

use crate::process;

pub struct Rig(pub Fleet);

impl Deref for Rig {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.0
    }
}

/// Measures each of `contenders` once to warm up, and then in turns, so that a machine which
/// slows down slows them all.
pub fn in_turns<const N: usize>(
    rounds: usize,
    mut contenders: [&mut dyn FnMut() -> Result<f64>; N],
) -> Result<[Vec<f64>; N]> {
    let mut samples = [const { Vec::new() }; N];
    for round in 0..=rounds {
        for (contender, samples) in contenders.iter_mut().zip(&mut samples) {
            let sample = contender()?;
            samples.extend((round > 0).then_some(sample));
        }
    }
    Ok(samples)
}

pub fn peer_file(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "peers", name].iter().collect()
}

impl Rig {
    pub fn with_workers(names: &[&str]) -> Self {
        Self(Fleet::with_workers(names))
    }

    /// A file of `count` items.
    pub fn items(&self, count: usize) -> String {
        let name = format!("items-{count}");
        self.write(&name, (0..count).map(|item| format!("{item}\n")).collect::<String>());
        name
    }

    pub async fn client(&self) -> Result<Client> {
        let broker = Broker::new(&self.url())?.namespace(self.namespace())?;
        Ok(Client::builder(broker).key(Key::read(self.key())?).connect().await?)
    }

    /// The seconds from a program's start to its exit, which must be 0. Its output goes to `out`.
    pub fn time(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Result<f64> {
        self.time_watching(program, args, None)
    }

    pub fn time_hostq(&self, args: &[&str]) -> Result<f64> {
        self.time(hostq_binary(), args)
    }

    /// The seconds, and the peak of its resident memory in MiB.
    pub fn time_and_memory(&self, args: &[&str]) -> Result<(f64, f64)> {
        let mut peak = 0.0_f64;
        let mut watch = |pid| peak = peak.max(process::peak_resident(pid));
        Ok((self.time_watching(hostq_binary(), args, Some(&mut watch))?, peak))
    }

    /// The seconds that `hostq run` takes, having checked that exactly `tasks` tasks succeeded.
    pub fn time_job(&self, args: &[&str], tasks: usize) -> Result<f64> {
        let seconds = self.time_hostq(&[&["run"], args].concat())?;
        self.check_succeeded(tasks).map(|()| seconds)
    }

    pub fn check_succeeded(&self, tasks: usize) -> Result<()> {
        let out = self.read("out");
        let summary = out.lines().last().unwrap_or_default();
        ensure!(
            summary.ends_with(&format!(": {tasks} succeeded")),
            "not every task succeeded: {summary}"
        );
        Ok(())
    }

    fn time_watching(
        &self,
        program: impl AsRef<OsStr>,
        args: &[&str],
        watch: Option<&mut dyn FnMut(u32)>,
    ) -> Result<f64> {
        let mut command = Command::new(&program);
        command.args(args).current_dir(self.dir()).stdin(Stdio::null());
        command.stdout(File::create(self.path("out"))?).stderr(File::create(self.path("err"))?);
        command.env("HOME", self.home()).env("HOSTQ_CONFIG", "/dev/null").env("LANG", "C.UTF-8");
        command
            .env("HOSTQ_URL", self.url())
            .env("HOSTQ_KEY", self.key())
            .env("HOSTQ_NAMESPACE", self.namespace());
        let started = Instant::now();
        let mut child = command.spawn()?;
        if let Some(watch) = watch {
            while child.try_wait()?.is_none() {
                watch(child.id());
                thread::sleep(Duration::from_millis(5));
            }
        }
        let (status, seconds) = (child.wait()?, started.elapsed().as_secs_f64());
        let said = || {
            hostq_shared::text::shortened(&(self.read("err") + &self.read("out")), 4000)
                .into_owned()
        };
        ensure!(status.success(), "{:?} {args:?} failed: {}", program.as_ref(), said());
        Ok(seconds)
    }
}
