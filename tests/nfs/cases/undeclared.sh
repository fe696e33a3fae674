#!/bin/bash
# Tasks on other machines use files that they don't declare, and those are edited on login2.
# shellcheck source=tests/nfs/cases/common.bash
. ./common.bash
project undeclared <<'END'
step count:
    for id in lines("ids")
    output out = "counts/{{id}}.txt"
    bash: echo count >> LEDGER; d=in; cat $d/{{id}}*.txt > {{out}}
step all:
    output out = "all.txt"
    bash: echo all >> LEDGER; (cd counts; cat *.txt) | xargs > {{out}}
END
on login2 sh -c 'mkdir in; echo 1 >in/a1.txt; echo 2 >in/b1.txt; printf "a\nb\n" >ids'
flow_on login1 run w.flow
expect "the gather has both" "$(<"$disk/all.txt")" "1 2"
on login2 sh -c 'echo 11 >in/a1.txt; echo 3 >in/c1.txt; echo c >>ids'
flow_on login1 run w.flow
expect "an edit and a new sample are seen" "$(<"$disk/all.txt")" "11 2 3"
ran=$(wc -l <"$ledger")
flow_on login2 run w.flow
expect "nothing runs from another machine" "$(wc -l <"$ledger")" "$ran"
finish
