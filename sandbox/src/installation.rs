use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::error::Error;

/// Where a prefix may keep the real scripts: itself, the generic tarball, conda-forge, Debian.
const SCRIPT_FOLDERS: [&str; 6] =
    ["", "sbin", "bin", "lib/rabbitmq/sbin", "lib/rabbitmq/bin", "usr/lib/rabbitmq/bin"];

/// A RabbitMQ on this machine, and the Erlang that runs it.
#[derive(Debug)]
pub(crate) struct Installation {
    pub scripts: PathBuf,
    erlang: PathBuf,
}

impl Installation {
    pub fn find() -> Result<Self, Error> {
        let path: Vec<PathBuf> =
            env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        let scripts = match setting("HOSTQ_RABBITMQ") {
            Some(folder) => scripts_near(&folder).ok_or(Error::WrongFolder(folder))?,
            None => {
                let cache = cache_folder();
                let on_path = path.iter().filter(|folder| folder.join("rabbitmq-server").exists());
                [&cache]
                    .into_iter()
                    .chain(on_path)
                    .map(PathBuf::as_path)
                    .chain([Path::new("/usr/lib/rabbitmq/bin")])
                    .find_map(scripts_near)
                    .ok_or(Error::NotInstalled { cache: cache.clone() })?
            }
        };
        // Each RabbitMQ takes only a few versions of Erlang, so the one installed with it goes first.
        let beside = scripts.ancestors().map(|prefix| prefix.join("bin"));
        let erlang = beside
            .chain(path.into_iter().filter(|folder| folder.is_absolute()))
            .find(|folder| folder.join("erl").is_file() && folder.join("epmd").is_file())
            .ok_or_else(|| Error::NoErlang(scripts.clone()))?;
        Ok(Self { scripts, erlang })
    }

    pub fn epmd(&self) -> PathBuf {
        self.erlang.join("epmd")
    }

    /// Fills `folder` with links to the server and its libraries, but not to optional plugins.
    ///
    /// RabbitMQ reads every plugin that it can see, enabled or not, which doubles its start-up.
    pub fn link_core_into(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir(folder)?;
        for entry in fs::read_dir(self.scripts.with_file_name("plugins"))? {
            let entry = entry?;
            let name = entry.file_name();
            let text = name.to_string_lossy();
            if !text.starts_with("rabbitmq_") || text.starts_with("rabbitmq_prelaunch") {
                symlink(entry.path(), folder.join(&name))?;
            }
        }
        Ok(())
    }

    /// `PATH` for RabbitMQ's scripts.
    pub fn search_path(&self) -> OsString {
        let mut path = self.erlang.clone().into_os_string();
        path.push(":/usr/bin:/bin");
        if let Some(inherited) = setting("PATH") {
            path.push(":");
            path.push(inherited);
        }
        path
    }
}

fn setting(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn cache_folder() -> PathBuf {
    let home = || env::home_dir().unwrap_or_else(|| "~".into()).join(".cache");
    setting("XDG_CACHE_HOME").unwrap_or_else(home).join("hostq/rabbitmq")
}

/// Finds the real scripts from a prefix, or from a prefix's `bin` or `sbin`.
///
/// What packages put on `PATH` is a wrapper that switches to the system broker's user or folder.
/// Only the real scripts have `rabbitmq-env` beside them and `plugins` next to their folder. Both
/// are needed, since Debian keeps its wrapper among links to the real scripts.
fn scripts_near(folder: &Path) -> Option<PathBuf> {
    let folder = folder.canonicalize().ok()?;
    let above = folder.parent().filter(|_| folder.ends_with("bin") || folder.ends_with("sbin"));
    [folder.as_path()]
        .into_iter()
        .chain(above)
        .flat_map(|prefix| SCRIPT_FOLDERS.map(|scripts| prefix.join(scripts)))
        .filter_map(|scripts| {
            Some(scripts.join("rabbitmq-server").canonicalize().ok()?.parent()?.to_owned())
        })
        .find(|scripts| {
            scripts.join("rabbitmq-env").is_file() && scripts.with_file_name("plugins").is_dir()
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a RabbitMQ in `root/home`, and gives the folder of its scripts.
    fn install(root: &Path, home: &str) -> PathBuf {
        let scripts = root.join(home).join("sbin");
        fs::create_dir_all(scripts.with_file_name("plugins")).unwrap();
        fs::create_dir_all(&scripts).unwrap();
        for name in ["rabbitmq-server", "rabbitmq-env"] {
            fs::write(scripts.join(name), "").unwrap();
        }
        scripts.canonicalize().unwrap()
    }

    #[test]
    fn a_wrapper_on_path_leads_to_the_real_scripts() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let real = install(root, "lib/rabbitmq");
        fs::create_dir_all(root.join("bin")).unwrap();
        fs::create_dir_all(root.join("share")).unwrap();
        fs::write(root.join("bin/rabbitmq-server"), "").unwrap();

        for start in [root, &root.join("bin"), &real] {
            assert_eq!(scripts_near(start).as_ref(), Some(&real), "from {start:?}");
        }
        assert_eq!(scripts_near(&root.join("share")), None);
    }

    #[test]
    fn debians_wrapper_among_links_leads_to_the_real_scripts() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let real = install(root, "usr/lib/rabbitmq/lib/rabbitmq_server-3.10.8");
        let (links, on_path) = (root.join("usr/lib/rabbitmq/bin"), root.join("usr/sbin"));
        fs::create_dir_all(&links).unwrap();
        fs::create_dir_all(&on_path).unwrap();
        for name in ["rabbitmq-server", "rabbitmq-env"] {
            symlink(real.join(name), links.join(name)).unwrap();
        }
        fs::write(links.join("rabbitmq-script-wrapper"), "").unwrap();
        symlink(links.join("rabbitmq-script-wrapper"), on_path.join("rabbitmq-server")).unwrap();

        for start in [root, &root.join("usr"), &on_path, &root.join("usr/lib/rabbitmq"), &links] {
            assert_eq!(scripts_near(start).as_ref(), Some(&real), "from {start:?}");
        }
    }
}
