use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;

use hostq_sandbox::Port;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Open,
    Cut,
    Silent,
    Closed,
}

struct State {
    mode: Mode,
    target: u16,
    accepted: usize,
    links: Vec<Weak<Link>>,
    /// Held open, so that neither end learns that the other has gone.
    silenced: Vec<Arc<Link>>,
}

struct Link {
    client: TcpStream,
    /// None for a connection made during silence, which never reaches the server.
    server: Option<TcpStream>,
    silent: AtomicBool,
}

/// A TCP relay between two loopback ports, which fails on request.
///
/// Give its address to a client with [`Broker::url_at`](crate::Broker::url_at).
pub struct Relay {
    address: Ipv4Addr,
    port: Arc<Port>,
    state: Arc<Mutex<State>>,
}

impl Relay {
    /// Starts relaying to a loopback port.
    pub fn to(target: u16) -> Self {
        Self::at(Ipv4Addr::LOCALHOST, target)
    }

    /// As [`to`](Self::to), listening on another loopback address.
    pub fn at(address: Ipv4Addr, target: u16) -> Self {
        Self::listen(address, Port::claim().unwrap().into(), target)
    }

    /// A relay with the same port and target, on another loopback address.
    pub fn twin_at(&self, address: Ipv4Addr) -> Self {
        let target = self.state().target;
        Self::listen(address, self.port.clone(), target)
    }

    fn listen(address: Ipv4Addr, port: Arc<Port>, target: u16) -> Self {
        assert!(address.is_loopback());
        let listener = TcpListener::bind((address, port.number())).unwrap();
        let state = State {
            mode: Mode::Open,
            target,
            accepted: 0,
            links: Vec::new(),
            silenced: Vec::new(),
        };
        let relay = Self { address, port, state: Arc::new(Mutex::new(state)) };
        let state = relay.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = state.lock().unwrap();
                if state.mode == Mode::Closed {
                    break;
                }
                state.admit(client);
            }
        });
        relay
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// How many connections clients have made, in any mode.
    pub fn accepted(&self) -> usize {
        self.state().accepted
    }

    /// Closes every connection at both ends, and closes new ones as they arrive.
    pub fn cut(&self) {
        self.state().close_all(Mode::Cut);
    }

    /// Drops every byte, and tells neither end, even when the other closes. New connections hang.
    pub fn silence(&self) {
        let mut state = self.state();
        state.mode = Mode::Silent;
        state.silenced = state.links.iter().filter_map(Weak::upgrade).collect();
        state.silenced.iter().for_each(|link| link.silent.store(true, Ordering::SeqCst));
    }

    /// Relays new connections again. Silenced ones have lost bytes, so they stay silent, as behind a
    /// firewall that has forgotten them.
    pub fn heal(&self) {
        self.state().mode = Mode::Open;
    }

    /// Sends new connections to another loopback port.
    pub fn point_to(&self, target: u16) {
        self.state().target = target;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state().close_all(Mode::Closed);
        // Wakes the thread that is waiting in accept.
        let _ = TcpStream::connect((self.address, self.port()));
    }
}

impl State {
    fn admit(&mut self, client: TcpStream) {
        self.accepted += 1;
        let server = match self.mode {
            Mode::Silent => None,
            Mode::Open => match TcpStream::connect((Ipv4Addr::LOCALHOST, self.target)) {
                Ok(server) => Some(server),
                Err(_) => return,
            },
            Mode::Cut | Mode::Closed => return,
        };
        let link = Arc::new(Link { client, silent: AtomicBool::new(server.is_none()), server });
        self.links.retain(|link| link.strong_count() > 0);
        self.links.push(Arc::downgrade(&link));
        if link.server.is_none() {
            self.silenced.push(link);
            return;
        }
        for upstream in [true, false] {
            let link = link.clone();
            thread::spawn(move || link.pump(upstream));
        }
    }

    fn close_all(&mut self, mode: Mode) {
        self.mode = mode;
        self.links.drain(..).filter_map(|link| link.upgrade()).for_each(|link| link.close());
        self.silenced.clear();
    }
}

impl Link {
    fn pump(&self, upstream: bool) {
        let Some(server) = &self.server else { return };
        let (mut from, mut to) =
            if upstream { (&self.client, server) } else { (server, &self.client) };
        let _ = to.set_nodelay(true);
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if !self.silent.load(Ordering::SeqCst) && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        if !self.silent.load(Ordering::SeqCst) {
            self.close();
        }
    }

    fn close(&self) {
        for socket in self.server.iter().chain([&self.client]) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
