//! The users that `hostq permissions` prints: each can do its own part, and no other's.

use std::{os::unix::fs::PermissionsExt, sync::LazyLock};

use hostq_tests::{
    Amqp, Fleet, eventually,
    lapin::{
        self, BasicProperties,
        options::QueueDeclareOptions,
        types::{AMQPValue, FieldTable},
    },
    shared_broker,
};

const JOB: &str = "019b5a3c-7e10-7c42-9d5e-3f6a8b1c2d4e";
/// `web.1` would match `webx1` in a pattern that left its dot unescaped.
const USERS: &str = "--host web.1:build --host webx1 --host gone --ephemeral resize \
--submitter alice --reader board --collector main";

/// A fleet with the users above and no workers, shared by the tests that only get refusals.
static IDLE: LazyLock<Fleet> = LazyLock::new(|| fleet_with(USERS));

/// A fleet whose broker has these users.
pub fn fleet_with(users: &str) -> Fleet {
    let fleet = Fleet::new();
    import(&fleet, users);
    fleet
}

/// Imports what `hostq permissions` prints with these arguments.
pub fn import(fleet: &Fleet, users: &str) {
    let printed = fleet.hostq(["permissions", "--passwords", "secrets"]).args(users.split(' '));
    let file = fleet.write("definitions.json", printed.run().success().stdout);
    shared_broker().ctl(&["import_definitions", file.to_str().unwrap()]).unwrap();
}

/// The address for a user such as `host-web1`.
pub fn url(fleet: &Fleet, user: &str) -> String {
    let user = format!("{}-{user}", fleet.namespace());
    let password = fleet.read(&format!("secrets/{user}"));
    format!("amqp://{user}:{}@127.0.0.1:{}", password.trim(), shared_broker().port())
}

/// One user's attempts. Names are without the namespace.
struct As(Amqp);

impl As {
    fn user(user: &str) -> Self {
        Self(Amqp::connect(&url(&IDLE, user)))
    }

    fn publishes(&self, exchange: &str, key: &str) -> bool {
        let (exchange, key) = (named(exchange), key.into());
        allowed(self.0.on_channel(|channel| async move {
            channel.confirm_select(Default::default()).await?;
            let (options, properties) = (Default::default(), BasicProperties::default());
            channel.basic_publish(exchange, key, options, b"{}", properties).await?.await
        }))
    }

    fn binds(&self, queue: &str, exchange: &str, key: &str) -> bool {
        let (queue, exchange, key) = (named(queue), named(exchange), key.into());
        allowed(self.0.on_channel(|channel| async move {
            channel.queue_bind(queue, exchange, key, Default::default(), Default::default()).await
        }))
    }

    fn reads(&self, queue: &str) -> bool {
        let queue = named(queue);
        allowed(self.0.on_channel(|channel| async move {
            channel.basic_qos(1, Default::default()).await?;
            channel.basic_consume(queue, "".into(), Default::default(), Default::default()).await
        }))
    }

    fn deletes(&self, queue: &str) -> bool {
        let queue = named(queue);
        allowed(self.0.on_channel(|channel| async move {
            channel.queue_delete(queue, Default::default()).await
        }))
    }

    fn declares(&self, queue: &str) -> bool {
        let (queue, options) = (named(queue), QueueDeclareOptions::exclusive());
        allowed(self.0.on_channel(move |channel| async move {
            channel.queue_declare(queue, options, Default::default()).await
        }))
    }
}

fn named(name: &str) -> lapin::types::ShortString {
    if name.is_empty() { "".into() } else { format!("{}.{name}", IDLE.namespace()).into() }
}

fn allowed<T>(outcome: lapin::Result<T>) -> bool {
    outcome.inspect_err(|e| assert!(e.to_string().contains("ACCESS_REFUSED"), "{e}")).is_ok()
}

#[test]
fn everything_works_with_the_printed_users() {
    let fleet = fleet_with(USERS);
    fleet.set_url(&url(&fleet, "submitter-alice"));
    fleet.worker("web.1").url(&url(&fleet, "host-web.1")).args(["--pool", "build"]).start();
    fleet.worker("webx1").url(&url(&fleet, "host-webx1")).start();
    fleet.worker("gone").url(&url(&fleet, "host-gone")).start();
    let other = |user, args: &str| fleet.hostq(args.split(' ')).env("HOSTQ_URL", url(&fleet, user));
    let _ephemeral =
        other("ephemeral-resize", "worker --ephemeral --pool resize --trust key.pub").spawn();
    let collector = other("collector-main", "collect --db store.db --follow --jsonl").spawn();

    fleet.run(["run", "all", "--serial", "1", "--", "true"]).success();
    fleet.run(["run", "localhost", "--", "true"]).success();
    for pool in ["build", "resize"] {
        let once_more = format!("test -e {0} || ! touch {0}", fleet.path(pool).display());
        let run = fleet.hostq(["run", &format!("pool:{pool}"), "--json", "--shell", &once_more]);
        let job = run.args(["--retries", "1", "--retry-delay", "1s"]).run().success().json();
        assert_eq!(job["tasks"][0]["attempts"], 2);
    }
    for target in ["webx1", "pool:build", "pool:resize"] {
        let job = fleet.run(["run", target, "-d", "--", "sleep", "600"]).success().line();
        fleet.run(["cancel", &job]).success();
        let ended = fleet.run(["wait", &job, "--json"]).exits(1).json();
        assert_eq!(ended["tasks"][0]["state"], "cancelled");
    }
    let long = fleet.run(["run", "web.1", "--json", "--", "seq", "100000"]).success().json();
    let long = long["job"].as_str().unwrap();
    assert_eq!(fleet.run(["logs", long]).success().stdout.lines().count(), 100_000);
    fleet.write("play.yml", "- hosts: webx1\n  gather_facts: false\n  tasks:\n    - command: id\n");
    fleet.run(["play", "play.yml"]).success();
    fleet.run(["hosts", "drain", "gone"]).success();
    fleet.stop_worker("gone");
    fleet.await_offline("gone");
    fleet.run(["hosts", "forget", "gone"]).success();
    fleet.spawn_worker("gone");
    eventually("it says how to bring it back", || {
        fleet.worker_log("gone").contains("import what `hostq permissions` prints")
    });
    fleet.stop_worker("gone");

    assert_eq!(other("reader-board", "hosts --json").run().success().json_lines().len(), 2);
    other("reader-board", "jobs").run().success();
    other("reader-board", "run webx1 -- true").run().exits(5).says("ACCESS_REFUSED");
    for host in ["web.1", "webx1"] {
        assert!(!fleet.worker_log(host).contains("REFUSED"), "{}", fleet.worker_log(host));
    }

    // With a new, empty history, only the collector knows the job.
    eventually("the collector has the job", || collector.stdout().contains(long));
    let (admin, history) = (Amqp::connect(&shared_broker().url()), fleet.namespace());
    admin.delete_queue(&format!("{history}.history"));
    let definitions = fleet.path("definitions.json");
    shared_broker().ctl(&["import_definitions", definitions.to_str().unwrap()]).unwrap();
    eventually("the collector answers the reader", || {
        other("reader-board", &format!("status {long}")).run().code == 0
    });
}

#[test]
fn a_host_cannot_read_anothers_tasks() {
    let web1 = As::user("host-web.1");
    assert!(web1.reads("host.web.1") && web1.binds("host.web.1", "tasks", "host.web.1"));
    for queue in
        ["host.webx1", "pool.resize", "batch.resize", "returned.resize", "history", "roster"]
    {
        assert!(!web1.reads(queue) && !web1.deletes(queue), "{queue}");
    }
    for key in ["host.webx1", "#", "host.*", "host.web.1.#", "pool.resize", "local.#"] {
        assert!(!web1.binds("host.web.1", "tasks", key), "{key}");
        assert!(!web1.binds("pool.build", "tasks", key), "{key}");
    }
    for exchange in ["results", "hosts", "replies"] {
        assert!(!web1.binds("host.web.1", exchange, "#"), "{exchange}");
    }
    for user in ["submitter-alice", "reader-board", "collector-main", "ephemeral-resize"] {
        let user = As::user(user);
        assert!(!user.reads("host.webx1") && !user.reads("pool.build"));
        assert!(!user.reads("batch.build") && !user.publishes("tasks", "remainder.build"));
        assert!(!user.binds("reply.abc", "tasks", "host.webx1"));
        assert!(!user.binds("reply.abc", "replies", "#") && !user.deletes("history"));
    }
}

#[test]
fn only_a_host_can_speak_in_its_name() {
    let keys = [
        ("results", format!("{JOB}.webx1")),
        ("hosts", "host.webx1".to_owned()),
        ("replies", format!("reply.{JOB}.webx1")),
    ];
    let own = As::user("host-webx1");
    assert!(keys.iter().all(|(exchange, key)| own.publishes(exchange, key)));
    for user in
        ["host-web.1", "ephemeral-resize", "submitter-alice", "reader-board", "collector-main"]
    {
        let other = As::user(user);
        for (exchange, key) in &keys {
            assert!(!other.publishes(exchange, key), "{user} published {key}");
        }
        assert!(!other.publishes("", named("history").as_str()), "{user}");
        assert!(!other.declares("lock.webx1"), "{user}");
    }
    for (exchange, key) in [("results", JOB), ("hosts", "forget.web.1"), ("tasks", "host.web.1")] {
        assert!(!own.publishes(exchange, key), "{key}");
    }
    assert!(!own.publishes("replies", &format!("reply.{JOB}")));
}

/// RabbitMQ checks a dead-letter key against no topic permission.
#[test]
fn a_host_cannot_have_a_queue_that_dead_letters_in_anothers_name() {
    let web1 = As::user("host-web.1");
    for queue in [
        "host.web.1",
        "pool.build",
        "wait.1.build",
        "wait.2.build",
        "batch.build",
        "batchwait.1.build",
        "reply.abc",
    ] {
        assert!(!web1.deletes(queue) && !web1.declares(queue), "{queue}");
    }
    assert!(web1.declares("lock.web.1:abc"));
    assert!(!web1.binds("lock.web.1:abc", "tasks", "host.web.1"));
}

#[test]
fn a_dead_lettered_result_is_not_believed() {
    let fleet = Fleet::with_workers(&["web1"]);
    let (amqp, namespace) = (fleet.amqp(), fleet.namespace());
    let (results, copies) = (format!("{namespace}.results"), format!("{namespace}.copies"));
    amqp.declare_queue(&copies, "classic");
    amqp.bind(&copies, &results, "*.web1");
    let done = fleet.run(["run", "web1", "--json", "--", "true"]).success().json();
    let bodies: Vec<_> = std::iter::from_fn(|| amqp.take(&copies)).map(|m| m.data).collect();
    fleet.stop_worker("web1");
    let job = fleet.run(["run", "web1", "-d", "--", "true"]).success().line();
    let key = format!("{job}.web1");
    let send = |exchange: &str, key: &str| {
        for body in &bodies {
            let body = String::from_utf8_lossy(body).replace(done["job"].as_str().unwrap(), &job);
            assert!(amqp.publish(exchange, key, body.as_bytes()));
        }
    };
    amqp.bind(&copies, &results, &key);
    while amqp.take(&copies).is_some() {}

    let (detour, mut arguments) = (format!("{namespace}.detour"), FieldTable::default());
    arguments.insert("x-message-ttl".into(), AMQPValue::LongInt(0));
    arguments
        .insert("x-dead-letter-exchange".into(), AMQPValue::LongString(results.as_str().into()));
    arguments
        .insert("x-dead-letter-routing-key".into(), AMQPValue::LongString(key.as_str().into()));
    amqp.declare_queue_with(&detour, arguments);
    send("", &detour);
    eventually("the copies have come round", || {
        amqp.queue(&copies).unwrap().messages as usize >= bodies.len()
    });
    fleet.run(["status", &job]).exits(3);
    send(&results, &key);
    fleet.run(["status", &job]).success();
}

#[test]
fn the_script_sets_what_the_definitions_do_and_shows_no_password() {
    let fleet = Fleet::new();
    let print = |format| {
        let args = ["permissions", "--passwords", "secrets", "--host", "web1", "--format", format];
        fleet.hostq(args).env("HOSTQ_URL", "amqp://127.0.0.1/it's").run().success().stdout
    };
    let script = print("rabbitmqctl");
    let file = format!("secrets/{}-host-web1", fleet.namespace());
    let (password, definitions) = (fleet.read(&file), print("definitions"));
    assert_eq!(fleet.read(&file), password, "a second run keeps the password");
    assert_eq!(fleet.path(&file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!script.contains(password.trim()) && !definitions.contains(password.trim()));

    let stand_in = r#"rabbitmqctl() { cat >> imported; printf '%s\t' "$@"; echo; [ "$1" != list_permissions ]; }"#;
    fleet.write("users.sh", format!("{stand_in}\n{script}"));
    let calls = fleet.command("sh").arg("users.sh").run().success().stdout;
    let definitions: serde_json::Value = serde_json::from_str(&definitions).unwrap();
    let imported: serde_json::Value = serde_json::from_str(&fleet.read("imported")).unwrap();
    assert_eq!(imported["queues"], definitions["queues"]);
    let mut expected = "add_vhost\tit's\t\nimport_definitions\t\n".to_owned();
    for (kind, first) in [("topic_permissions", "exchange"), ("permissions", "configure")] {
        for grant in definitions[kind].as_array().unwrap() {
            let fields =
                ["vhost", "user", first, "write", "read"].map(|f| grant[f].as_str().unwrap());
            expected += &format!("set_{kind}\t-p\t{}\t\n", fields.join("\t"));
        }
    }
    assert_eq!(calls, expected);
}

#[test]
fn an_import_leaves_the_virtual_hosts_own_settings_and_makes_a_missing_one() {
    let (broker, fleet) = (shared_broker(), Fleet::new());
    let [old, new, unasked] =
        ["old", "new", "unasked"].map(|age| format!("{}-{age}", fleet.namespace()));
    broker.ctl(&["add_vhost", &old, "--description", "payments", "--tags", "audited"]).unwrap();
    // This is how the printed script tells that a virtual host is missing.
    broker.ctl(&["list_permissions", "-p", &new]).unwrap_err();
    for (vhost, args) in
        [(&old, "--reader a"), (&new, "--reader a"), (&unasked, "--reader a --create-vhost")]
    {
        fleet.set_url(&broker.url().replace("%2f", vhost));
        import(&fleet, args);
        fleet.set_url(&format!("{}/{vhost}", url(&fleet, "reader-a")));
        fleet.run(["hosts"]).success();

        let vhosts = broker.ctl(&["list_vhosts", "name", "description", "tags"]).unwrap();
        let row = vhosts.lines().find(|row| row.starts_with(&old)).unwrap();
        assert!(row.contains("payments") && row.contains("audited"), "{vhosts}");
    }
}

#[test]
fn a_submitter_has_a_server_drive_and_neither_it_nor_a_host_can_listen_for_requests() {
    let fleet = fleet_with("--host web1 --submitter alice --server main");
    fleet.set_url(&url(&fleet, "server-main"));
    let _server = fleet.serve("store.db", ["--key", "key"]);
    fleet.set_url(&url(&fleet, "submitter-alice"));
    fleet.worker("web1").url(&url(&fleet, "host-web1")).start();
    fleet.run(["schedule", "add", "s", "--cron", "0 0 29 2 *", "web1", "-m", "ping"]).success();
    let run = fleet.run(["schedule", "run", "s"]).success().line();
    fleet.run(["run", "web1", "--after", &run, "--serial", "1", "-m", "ping"]).success();

    let (alice, inbox) = (As::user("submitter-alice"), "reply.abc1");
    assert!(alice.declares(inbox) && !alice.binds(inbox, "replies", "server"));
    assert!(!As::user("host-webx1").publishes("replies", "server"));
}
