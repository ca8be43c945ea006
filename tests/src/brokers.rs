use std::sync::{LazyLock, Mutex, PoisonError};

use hostq_sandbox::{Broker, Error};
use uuid::Uuid;

/// Never dropped: a broker ends with its process.
static SHARED: LazyLock<Result<Broker, Error>> = LazyLock::new(|| start(""));

/// The broker of every test in this process. Do not kill it, alarm it or change its settings.
pub fn shared_broker() -> &'static Broker {
    SHARED.as_ref().unwrap_or_else(|error| panic!("{error}"))
}

/// A broker for one test alone. It costs a few seconds of a core.
pub fn private_broker() -> Broker {
    private_broker_with("")
}

/// A [`private_broker`] with more lines in its `rabbitmq.conf`.
pub fn private_broker_with(config: &str) -> Broker {
    start(config).unwrap_or_else(|error| panic!("{error}"))
}

/// A name that no other test has, for a namespace or a queue.
pub fn unique_name() -> String {
    format!("t{}", &Uuid::new_v4().simple().to_string()[..12])
}

/// One at a time: many brokers booting at once would starve the tests that are running.
fn start(config: &str) -> Result<Broker, Error> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    Broker::builder().config(config).start()
}
