//! How sandboxes and tests get rid of the processes that they start.

use std::sync::Arc;

use hostq_tests::{Call, Folder, Signal, eventually, is_running};

fn folder() -> Arc<Folder> {
    Arc::new(Folder::new("hostq-test-").unwrap())
}

#[test]
fn a_command_gets_its_arguments_and_input_and_gives_its_outputs_and_code() {
    let script = r#"printf '[%s]' "$@"; cat >&2; exit 7"#;
    let output = Call::new("sh", &folder())
        .args(["-c", script, "sh", "", "$HOME; id", "*"])
        .stdin("in")
        .run()
        .exits(7);
    assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("[][$HOME; id][*]", "in"));
}

#[test]
fn a_command_can_be_interrupted() {
    let mut sleep = Call::new("sh", &folder()).args(["-c", "echo up; exec sleep 600"]).spawn();
    eventually("it is up", || sleep.stdout() == "up\n");
    sleep.signal(Signal::SIGINT);
    assert_eq!(sleep.wait().exits(130).stderr, "");
}

#[test]
fn a_daemon_outlives_its_parent_but_not_its_tether() {
    let daemon = r#"setsid sh -c 'trap "" TERM HUP; sleep 600 & echo $!; wait' &"#;
    let mut parent = Call::new("sh", &folder()).args(["-c", daemon]).spawn();
    parent.wait().success();
    eventually("the daemon has a child", || parent.stdout().ends_with('\n'));
    let pid = parent.stdout().trim().parse().unwrap();
    assert!(is_running(pid));

    drop(parent);
    assert!(!is_running(pid));
}
