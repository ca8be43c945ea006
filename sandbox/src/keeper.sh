# shellcheck shell=sh
# Runs "$@", and kills all that came of it when the socket on descriptor 8 closes. Writes two lines
# to that socket: the program's pid, then its exit code. Descriptor 9 only has to stay open.
#
# This shell is a subreaper, so every orphan below it becomes its child.

exec 5<&0 6>&1 7>&2 </dev/null >/dev/null 2>&1
trap : PIPE

{
    exec 5<&- 6>&- 7>&-
    read -r _ <&8
    read -r self _ </proc/self/stat
    # Each round kills one generation. A process that forks and exits during a scan can hide its
    # child from that scan, so it takes two empty ones to finish.
    rounds=0 empty=0
    while [ "$empty" -lt 2 ] && [ "$rounds" -lt 2000 ]; do
        rounds=$((rounds + 1)) empty=$((empty + 1))
        for status in $(command -p grep -ls "^PPid:[[:space:]]*$$\$" /proc/[0-9]*/status); do
            pid=${status#/proc/}
            pid=${pid%/status}
            [ "$pid" != "$self" ] && kill -KILL "$pid" && empty=0
        done
    done
} &

# In the foreground, because a shell makes background commands ignore SIGINT. If the owner is
# already gone, the echo fails and the program never starts.
/bin/sh -c 'echo $$ >&8 && exec "$@" <&5 >&6 2>&7 5<&- 6>&- 7>&- 8>&- 9>&-' hostq-keeper "$@"
code=$?
exec 5<&- 6>&- 7>&-
echo "$code" >&8
wait
