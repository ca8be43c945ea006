# shellcheck shell=bash disable=SC2016,SC2029,SC2154
# Runs after the manual's commands, in the same shell, with the manual's variables.
set +v

# expect WHAT EXPECTED ACTUAL
expect() {
    [ "$2" = "$3" ] || { printf 'not so: %s\nexpected: %s\ngot: %s\n' "$@" >&2 && exit 1; }
    echo "ok: $1"
}
await() { until "$@" >/dev/null; do sleep 0.1; done; }
worker_pid() { ssh "root@$1" cat /run/hostq-worker.pid; }
# rows JOB: the job's tasks, as the collector's service has stored them.
rows() {
    ssh "root@$broker" "sqlite3 -readonly /var/lib/hostq-collector/results.db \
        \"SELECT host, state, exit_code, attempts, trim(stdout, char(10)) FROM tasks
          WHERE job = '$1' AND finished_at NOT NULL ORDER BY host\"" | paste -sd ' '
}
has_rows() { [ "$(rows "$1" | wc -w)" = "$2" ]; }

await has_rows "$job" 3
expect "the manual's job has each host's own result" \
    "web1|succeeded|0|1|web1 web2|succeeded|0|1|web2 web3|succeeded|0|1|web3" "$(rows "$job")"

hostq run web2 --shell 'setsid sleep 600 >/dev/null 2>&1 & echo $! >/run/daemon.pid'
held=$(hostq run all -d --shell 'echo started >>/run/starts; until [ -e /run/go ]; do sleep 0.1; done
                                 cat /run/starts; exit 7')
for host in $hosts; do await ssh "root@$host" test -e /run/starts; done
before=$(worker_pid web2)
ssh root@web2 systemctl restart hostq-worker
test "$(worker_pid web2)" != "$before"
before=$(worker_pid web2)
hostq run web2 --shell 'dpkg --force-confold -i /root/hostq.deb'
test "$(worker_pid web2)" != "$before"
echo "ok: a task upgraded the package, and that restarted its worker"
for host in $hosts; do ssh "root@$host" touch /run/go; done
await has_rows "$held" 3
expect "a task outlives a restart and an upgrade, starts once, and has its true exit code" \
    "web1|failed|7|1|started web2|failed|7|1|started web3|failed|7|1|started" "$(rows "$held")"
expect "a task's daemon outlives them too" sleep "$(ssh root@web2 'cat /proc/$(cat /run/daemon.pid)/cmdline | head -c5')"

expect "passwords and state are private" "600 root 700 root 640 hostq 700 hostq" "$({
    ssh root@web2 "stat -c '%a %G' /etc/hostq/config.toml /var/lib/hostq"
    ssh "root@$broker" "stat -c '%a %G' /etc/hostq/collector.toml /var/lib/hostq-collector"
} | paste -sd ' ')"
systemd-analyze verify --man=no --recursive-errors=yes /lib/systemd/system/hostq-{worker,collector}.service
echo "ok: systemd-analyze accepts the units"

ssh root@web3 dpkg --purge hostq
expect "a purge stops the worker, and leaves nothing but what the manual copied" /etc/hostq/ca.pem "$(
    ssh root@web3 'grep -s ^State:.[^Z] /proc/$(cat /run/hostq-worker.pid)/status; getent passwd hostq
                   find /etc/hostq/* /var/lib/hostq* /etc/systemd/system/*/hostq* /usr/bin/hostq 2>/dev/null'
)"
