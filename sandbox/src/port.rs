use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::error::{Context, Error};

/// Above RabbitMQ's own ports and below the kernel's ephemeral ones, so that no outgoing connection
/// takes a port before its server binds it, or while its server restarts.
const CANDIDATES: Range<u16> = 26_000..32_000;

/// A free loopback port, which no other sandbox on this machine picks while this value lives.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _claim: UnixDatagram,
}

impl Port {
    /// Picks a port that nothing listens on.
    pub fn claim() -> Result<Self, Error> {
        let mut outcome = Self::try_claim();
        for _ in 0..CANDIDATES.len() {
            match &outcome {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    outcome = Self::try_claim()
                }
                _ => break,
            }
        }
        outcome.trying_to("find a free port on 127.0.0.1")
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    fn try_claim() -> io::Result<Self> {
        let number = fastrand::u16(CANDIDATES);
        // An abstract socket's name is a lock that needs no file and ends with its process.
        let name = SocketAddr::from_abstract_name(format!("hostq-sandbox-port-{number}"))?;
        let claim = UnixDatagram::bind_addr(&name)?;
        let probe = TcpListener::bind((Ipv4Addr::LOCALHOST, number))?;
        // A child that another thread is spawning shares the probe until its exec. This stops the
        // listening for every holder at once.
        // SAFETY: the descriptor is open, and shutdown touches no memory.
        unsafe { libc::shutdown(probe.as_raw_fd(), libc::SHUT_RDWR) };
        Ok(Self { number, _claim: claim })
    }
}
