//! The client, as a service uses it.

use std::time::Duration;

use futures_util::{
    FutureExt, TryStreamExt,
    future::{join_all, try_join_all},
};
use hostq_producer::{Broker, Client, Error, Job, JobFilter, JobId, Key, Selection, State};
use hostq_tests::{Fleet, LIMIT, Relay, shared_broker};
use serde_json::json;

use crate::shorthand::{GATED, await_log, log};

pub fn broker(fleet: &Fleet) -> Broker {
    Broker::new(&fleet.url()).unwrap().namespace(fleet.namespace()).unwrap()
}

pub async fn client(fleet: &Fleet) -> Client {
    soon(Client::builder(broker(fleet)).key(Key::read(fleet.key()).unwrap()).connect()).await
}

/// The success of a call. It takes only a future that a service could spawn.
pub fn soon<T>(call: impl Future<Output = Result<T, Error>> + Send) -> impl Future<Output = T> {
    // Boxed, since a debug build gives every future in a test its own room on the stack.
    let call = Box::pin(call);
    async { tokio::time::timeout(LIMIT, call).await.expect("the call never returned").unwrap() }
}

fn gated(fleet: &Fleet, target: &str) -> Job {
    Job::shell(target, GATED).cwd(fleet.dir().to_str().unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_concurrent_callers_each_get_their_own_result_over_the_same_connections() {
    let (fleet, relay) = (Fleet::with_workers(&["web1"]), Relay::to(shared_broker().port()));
    fleet.set_url(&shared_broker().url_at(relay.port()));
    let client = client(&fleet).await;
    let calls = (0..200).map(|number| {
        let client = client.clone();
        async move {
            let job = Job::module("web1", "ping", json!({"data": number}));
            let done = match number % 2 {
                0 => client.run(job).await?,
                _ => client.wait(client.submit(job).await?).await?,
            };
            Ok(done.tasks[0].result_as::<i32>().unwrap())
        }
    });
    assert!(soon(try_join_all(calls)).await.into_iter().eq(0..200));
    assert!(relay.accepted() <= 4, "{} connections", relay.accepted());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn results_stream_as_they_come_and_a_cancel_ends_only_what_it_selects() {
    let fleet = Fleet::with_workers(&["web1"]);
    let client = client(&fleet).await;
    let watch = soon(client.start(gated(&fleet, "web1").each(["a", "b", "c"]))).await;
    let (id, mut results) = (watch.id(), watch.into_stream());
    let mut next = async || soon(results.try_next()).await.map(|task| (task.task, task.state));

    fleet.write("go.c", "");
    assert_eq!(next().await, Some((2, State::Succeeded)));
    assert_eq!(soon(client.cancel(id, Selection::all().task(0))).await, 1);
    assert_eq!(next().await, Some((0, State::Cancelled)));
    fleet.write("go.b", "");
    assert_eq!(next().await, Some((1, State::Succeeded)));
    assert_eq!(next().await, None);

    fleet.write("go", "");
    let again = soon(client.run(soon(client.retry(id, |_| None)).await)).await;
    assert!(again.succeeded());
    assert_eq!((again.retry_of, again.tasks.len()), (Some(id), 1));
    assert_eq!(soon(client.jobs(JobFilter::all())).await.len(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_client_and_its_watch_outlive_a_cut_connection() {
    let (fleet, relay) = (Fleet::with_workers(&["web1"]), Relay::to(shared_broker().port()));
    let direct = client(&fleet).await;
    fleet.set_url(&shared_broker().url_at(relay.port()));
    let client = client(&fleet).await;
    let watch = soon(client.start(gated(&fleet, "web1"))).await;

    relay.cut();
    let refusal = client.submit(Job::module("web1", "ping", ())).await.unwrap_err();
    assert!(matches!(refusal, Error::Broker(_) | Error::Unconfirmed { .. }), "{refusal:?}");
    fleet.write("go", "");
    soon(direct.wait(watch.id())).await;
    relay.heal();

    assert!(soon(watch.finish()).await.succeeded());
    assert!(soon(client.run(Job::module("web1", "ping", ()))).await.succeeded());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_mistake_is_an_error_that_a_caller_can_match_on() {
    let fleet = Fleet::with_workers(&["web1"]);
    let (client, job) = (client(&fleet).await, || gated(&fleet, "web1"));
    let id = soon(client.submit(job())).await;

    for target in ["wbe1", "pool:nobody"] {
        assert!(matches!(client.submit(gated(&fleet, target)).await, Err(Error::NoMatch(_))));
    }
    assert!(matches!(client.submit(job().approval()).await, Err(Error::Invalid(_))));
    assert!(matches!(client.submit(job().timeout(Duration::ZERO)).await, Err(Error::Invalid(_))));
    assert!(matches!(client.create_pool("a b").await, Err(Error::Invalid(_))));
    assert!(matches!(client.submit(job().retries(1).id(id)).await, Err(Error::Conflict(_))));
    assert!(matches!(client.retry(id, |_| None).await, Err(Error::NotFinished(_))));
    assert!(matches!(client.wait(JobId::generate()).await, Err(Error::UnknownJob(_))));
    let keyless = soon(Client::builder(broker(&fleet)).connect()).await;
    assert!(matches!(keyless.cancel(id, Selection::all()).await, Err(Error::NoKey)));

    let unfinished = soon(keyless.status(id)).await.tasks[0].result_as::<()>().unwrap_err();
    assert!(unfinished.to_string().contains("task 0 has no result"), "{unfinished}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rollout_pauses_with_its_watch_and_another_client_resumes_it() {
    let fleet = Fleet::with_workers(&["web1"]);
    let (first, second) = (client(&fleet).await, client(&fleet).await);
    let watch = soon(first.start(gated(&fleet, "web1").each(["a", "b", "c"]).serial(1))).await;
    let id = watch.id();
    await_log(&fleet, 1);
    assert!(matches!(second.resume(id, |_| None).await, Err(Error::AlreadyDriven(_))));

    drop(watch);
    let watch = soon(async {
        loop {
            match second.resume(id, |_| None).await {
                Err(Error::AlreadyDriven(_)) => {}
                resumed => return resumed,
            }
        }
    })
    .await;
    fleet.write("go", "");
    assert!(soon(watch.finish()).await.succeeded());
    assert_eq!(log(&fleet), ["a", "b", "c"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn repeating_an_unconfirmed_submit_to_a_pool_sends_the_task_that_was_missed() {
    let fleet = Fleet::new();
    let client = client(&fleet).await;
    let job = || Job::module("pool:late", "ping", ());
    soon(client.create_pool("late")).await;
    soon(client.submit(job())).await;
    fleet.amqp().delete_queue(&format!("{}.pool.late", fleet.namespace()));
    let Err(Error::Unconfirmed { job: id, .. }) = client.submit(job()).await else {
        panic!("a task with no queue was confirmed");
    };

    fleet.worker("web1").args(["--pool", "late"]).start();
    assert!(soon(client.run(job().id(id))).await.succeeded());
}

/// On one thread, so that nothing is sent before the caller who gives up has gone.
#[tokio::test]
async fn a_missing_queue_fails_only_its_own_callers_and_one_who_gives_up_fails_nobody() {
    let fleet = Fleet::with_workers(&["web1", "gone"]);
    fleet.stop_worker("gone");
    fleet.amqp().delete_queue(&format!("{}.host.gone", fleet.namespace()));
    let client = client(&fleet).await;
    let submit = |host| client.submit(Job::module(host, "ping", ()));
    soon(submit("web1")).await;
    assert!(submit("web1").now_or_never().is_none());
    let hosts = ["web1", "gone"].repeat(50);
    for (host, outcome) in hosts.iter().zip(join_all(hosts.iter().copied().map(submit)).await) {
        match (*host, outcome) {
            ("web1", Ok(job)) => assert!(soon(client.wait(job)).await.succeeded()),
            ("gone", Err(Error::Unconfirmed { .. })) => {}
            other => panic!("{other:?}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_retry_takes_no_more_items() {
    let fleet = Fleet::with_workers(&["web1"]);
    let client = client(&fleet).await;
    let failed = soon(client.run(Job::shell("web1", "false"))).await;
    let retry = soon(client.retry(failed.job, |_| None)).await;
    assert!(matches!(client.submit(retry.each(["a", "b"])).await, Err(Error::Invalid(_))));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn many_readers_on_many_threads_scan_a_long_history() {
    let fleet = Fleet::with_workers(&["web1"]);
    let client = client(&fleet).await;
    soon(try_join_all((0..600).map(|_| client.run(Job::module("web1", "ping", ()))))).await;
    // Busy threads let each reader's deliveries pile up, so that it sends several acks at once.
    // The broker closes the channel of a reader whose acks arrive out of order.
    let read = |client: Client| async move {
        for _ in 0..2 {
            assert_eq!(soon(client.jobs(JobFilter::default())).await.len(), 600);
        }
    };
    try_join_all((0..8).map(|_| tokio::spawn(read(client.clone())))).await.unwrap();
}
