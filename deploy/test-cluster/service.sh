# shellcheck shell=bash
# What slurm, s3 and postgres share. Each keeps its files in the folder it is given, writes `env` there, prints
# "ready" and serves on loopback until its standard input closes, so it cannot outlive the test that started it.
set -euo pipefail
PATH=$PATH:/usr/sbin:${COHORTEX_TEST_TOOLS:-$HOME/.cache/cohortex/test-tools}/bin

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

require() {
    for program in "$@"; do
        hash "$program" 2>/dev/null || fail "$program is missing; run deploy/test-cluster/install"
    done
}

# Sets `port` to the first of ten unused ports, and `password`. A folder keeps both, so a restart is an outage of the
# same server. The ports lie below those that the kernel hands out, and a lock keeps other services off them.
identify() {
    local claim
    if [[ -f $home/identity ]]; then
        read -r port password <"$home/identity"
    else
        until
            port=$((20000 + RANDOM % 1200 * 10))
            exec {claim}>"/tmp/cohortex-test-port-$port"
            flock --nonblock "$claim" && [[ -z $(ss -Htan "sport >= $port and sport < $((port + 10))") ]]
        do :; done
        password=$(head -c 18 /dev/urandom | base32 -w0 | tr -d =)
        private identity <<<"$port $password"
    fi
}

# Writes standard input to an owner-only file.
private() {
    install -m 600 /dev/stdin "$home/$1"
}

daemons=()

# launch NAME SIGNAL COMMAND...: starts a daemon that SIGNAL ends. NAME.pid and NAME.log are for tests and people.
launch() {
    "${@:3}" </dev/null &>>"$home/$1.log" &
    echo $! >"$home/$1.pid"
    daemons=("$2 $!" "${daemons[@]}")
}

stop_daemons() {
    local daemon signal pid
    for daemon in "${daemons[@]}"; do
        read -r signal pid <<<"$daemon"
        # Only a job that this shell still has: a test may have ended it.
        if jobs -p | grep -qx "$pid" && kill -s "$signal" "$pid"; then
            wait "$pid" || :
        fi
    done 2>/dev/null
}

until_works() {
    local limit=$((SECONDS + 60))
    until "$@" &>/dev/null; do
        ((SECONDS < limit)) || fail "gave up on \`$1\`: $(tail -n 3 "$home"/*.log)"
        sleep 0.2
    done
}

serve() {
    echo ready
    while read -r _; do :; done
}

[[ -n ${1:-} ]] || fail "give a folder for the server's files"
mkdir -p "$1"
home=$(cd "$1" && pwd)
cd "$home"
trap stop_daemons EXIT
require ss flock
identify
