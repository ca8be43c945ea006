//! The relay that the fault tests cut links with.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use hostq_tests::{LIMIT, Relay, eventually};

fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn dial(relay: &Relay) -> TcpStream {
    let client = TcpStream::connect((Ipv4Addr::LOCALHOST, relay.port())).unwrap();
    client.set_read_timeout(Some(LIMIT)).unwrap();
    client
}

/// Makes a connection through the relay, and checks that it carries bytes both ways.
fn working_link(relay: &Relay, listener: &TcpListener) -> [TcpStream; 2] {
    let client = dial(relay);
    let server = listener.accept().unwrap().0;
    server.set_read_timeout(Some(LIMIT)).unwrap();
    for (mut from, mut to) in [(&client, &server), (&server, &client)] {
        let mut received = [0; 4];
        from.write_all(b"ping").unwrap();
        to.read_exact(&mut received).unwrap();
        assert_eq!(&received, b"ping");
    }
    [client, server]
}

fn hears_nothing(mut socket: &TcpStream) -> bool {
    socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    socket.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn a_cut_closes_both_ends_and_new_connections_until_it_heals() {
    let (listener, port) = listen();
    let relay = Relay::to(port);
    let [client, server] = working_link(&relay, &listener);

    relay.cut();
    for mut socket in [client, server, dial(&relay)] {
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }

    relay.heal();
    working_link(&relay, &listener);
}

#[test]
fn silence_passes_neither_bytes_nor_a_close() {
    let (listener, port) = listen();
    let relay = Relay::to(port);
    let [mut client, server] = working_link(&relay, &listener);

    relay.silence();
    client.write_all(b"lost").unwrap();
    drop(client);
    let late = dial(&relay);
    eventually("the relay has the late connection", || relay.accepted() == 2);

    relay.heal();
    working_link(&relay, &listener);
    assert!(hears_nothing(&server));
    assert!(hears_nothing(&late));
}

#[test]
fn a_repointed_relay_sends_new_connections_to_the_new_port() {
    let ((first, first_port), (second, second_port)) = (listen(), listen());
    let relay = Relay::to(first_port);
    working_link(&relay, &first);
    relay.point_to(second_port);
    working_link(&relay, &second);
}
