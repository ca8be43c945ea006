//! The fleet that the other tests run on.

use hostq_tests::{Fleet, eventually, is_running};

#[test]
fn a_task_outlives_its_killed_worker_but_not_its_fleet() {
    let fleet = Fleet::new();
    fleet.worker("web1").config("[worker]").args(["--label", "role=web"]).start();
    fleet.write(
        "task",
        format!("trap '' TERM; echo $$ >'{}'; exec sleep 600", fleet.path("pid").display()),
    );
    fleet.hostq(["run", "web1", "-d", "--", "sh"]).arg(fleet.path("task")).run().success();
    eventually("the task runs", || fleet.read("pid").ends_with('\n'));
    let task = fleet.read("pid").trim().parse().unwrap();

    fleet.kill_worker("web1");
    fleet.await_offline("web1");
    fleet.start_worker("web1");
    assert_eq!(fleet.run(["hosts", "--json"]).success().json()["labels"]["role"], "web");
    assert!(is_running(task));

    let (worker, folder) = (fleet.worker_pid("web1"), fleet.dir().to_owned());
    drop(fleet);
    assert!(!is_running(task) && !is_running(worker) && !folder.exists());
}
