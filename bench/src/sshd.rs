//! An sshd on loopback that stands for every host.

use std::net::TcpStream;

use hostq_tests::{Background, Port, eventually};

use crate::rig::Rig;

/// Starts it, and writes the file `ssh_config` that leads to it.
pub fn start(rig: &Rig, port: &Port) -> Background {
    let (folder, port) = (rig.dir().display(), port.number());
    let (host_key, key) = (rig.keygen("ssh-host"), rig.keygen("ssh-user"));
    let (host_key, key) = (host_key.display(), key.display());
    // With another home, no login runs this user's `.bashrc`, which can take longer than a task.
    let server = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {host_key}\nAuthorizedKeysFile {key}.pub\nPidFile none\n\
         StrictModes no\nUsePAM no\nPasswordAuthentication no\nMaxStartups 100\nSubsystem sftp internal-sftp\n\
         SetEnv HOME={folder}\n"
    );
    let client = format!(
        "HostName 127.0.0.1\nPort {port}\nIdentityFile {key}\nStrictHostKeyChecking no\n\
         UserKnownHostsFile /dev/null\n"
    );
    rig.write("ssh_config", client);
    let sshd = rig.command("/usr/sbin/sshd").args(["-D", "-e", "-f"]);
    let sshd = sshd.arg(rig.write("sshd_config", server)).spawn();
    eventually("sshd listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    sshd
}
