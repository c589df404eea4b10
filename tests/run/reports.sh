# shellcheck shell=bash disable=SC2154
# The cases of `weir run --report` and of WEIR_DEBUG=stacks. `cases` sources this.

reported=$programs/run_reported

lacks() {
    ! grep -E -- "$2" "$1" || fail "'$2' is in $1"
}

# Puts the words of page.html in `text`, a line for each heading but the chart's.
read_page() {
    tr '\n' ' ' <page.html | sed -E 's/.*<body>//; s/<(h1|h2)>/\n/g; s/<[^>]*>/ /g; s/\.00 / /g; s/ +/ /g' |
        grep -v '^Over time' >text
}

# run_cleanly ARGUMENT...: gives the status of `weir run`, which must leave nothing behind.
run_cleanly() {
    local status=0
    mkdir temporary
    TMPDIR=$PWD/temporary "$weir" run "$@" 2>errors || status=$?
    rmdir temporary || fail "the recordings were left behind"
    return "$status"
}

# explain [OPTION...] PROGRAM [ARGUMENT...]: the same, with a report in `text`.
explain() {
    local status=0
    rm -f page.html
    run_cleanly --report page.html "$@" || status=$?
    read_page
    return "$status"
}

# place COMMENT: the file and line of reported.c that has the comment.
place() {
    echo "reported.c:$(grep -nF "/* $1 */" "$here/reported.c" | cut -d: -f1) "
}

eventually() {
    local tries
    for ((tries = 0; tries < 1200; ++tries)); do
        "$@" 2>/dev/null && return
        sleep 0.05
    done
    fail "never true: $*"
}

# is_in_state PROCESS LETTER
is_in_state() {
    [[ $(cut -d ' ' -f 3 "/proc/$1/stat") == "$2" ]]
}

has_ended() {
    [[ ! -e /proc/$1 ]] || is_in_state "$1" Z
}

reports() {
    need_driver
    explain "$reported" plain
    has text 'process [0-9]+\), device 0 1,235 allocations? and 1,234 frees? .* Peak live 64 MiB.* Peak held'
    has text 'process [0-9]+\), pinned memory 2 allocations? '
    has text '^At the peak 64 MiB was live .* make_scratch '
    has text '^Call sites that allocate most often .* make_scratch '
    has text "^Never freed 48 MiB .* inlined_helper [^ ]*$(place 'in the helper')load_weights [^ ]*$(place 'calls the helper')"
    lacks text '^Never freed.*make_scratch|libweir|weir::|weir_run|The program'

    explain --pass-above 0 "$reported" plain
    has text '^At the peak 64 MiB was live .* make_scratch '
    has text '^Never freed 48 MiB .* load_weights '

    local option
    for option in --max-size=1GiB --max-size=none --pass-above=1GiB; do
        explain "$option" "$reported" out_of_memory
        has text "^Out of memory A request for 3 TiB was refused .* with 48 MiB live .* ask_for_too_much [^ ]*$(place fails).* load_weights "
    done

    explain "$reported" passed_on
    has text 'device 0 2 allocations? and 1 frees? .* Peak live 110 MiB.* Live at the end 10 MiB'
    has text 'managed memory 1 allocations? and 1 frees? '

    explain "$reported" a_final_reset
    has text '^Never freed 48 MiB .* load_weights '

    (ulimit -Ss hard && explain "$reported" other_stacks)
    has text '^Never freed 9 MiB .* on_a_thread '
    has text '^Never freed 9 MiB .* on_a_fiber '
    has text '^Never freed 9 MiB .* in_a_realigned_frame .* beyond_the_realigned [^ ]* other_stacks '

    explain sh -c "cd /; '$reported' forks"
    [[ $(grep -cE '\), device 0 [0-9,]+ allocation' text) == 2 ]] || fail "not two processes: $(<text)"
    has text '^Never freed 9 MiB .* work_in_a_child '
    has text 'device 0 1,236 allocations? and 1,234 frees? '

    explain "$reported" two_gpus || { [[ $? == 77 ]] && return; }
    has text 'device 1 1 allocations? .* Peak live 7 MiB'
    has text '^Never freed 7 MiB .* fill_the_second_gpu '
}

reports_after_an_ending() {
    need_driver
    ulimit -c 0
    ASAN_OPTIONS=handle_segv=0 status_is 139 explain "$reported" crash
    has text 'ended by signal 11 \(SIGSEGV\)'
    has text '^Never freed 48 MiB .* load_weights '

    # A signal to the command alone, and then one that cannot be caught to the whole job.
    local kill
    for kill in '-TERM ' '-KILL -'; do
        rm -f page.html errors && mkdir temporary
        TMPDIR=$PWD/temporary setsid "$weir" run --report page.html "$reported" waiting >"ready$kill" 2>errors &
        eventually grep -q ready "ready$kill"
        kill "${kill% *}" -- "${kill#* }$!"
        status_is $((128 + $(kill -l "${kill:1:4}"))) wait $!
        eventually grep -q wrote errors
        rmdir temporary
        read_page
        has text 'SIGTERM|The command was killed'
        has text '^Never freed 48 MiB .* load_weights '
    done

    explain "$reported" a_full_disk
    has errors 'the recording ends here'
    has text 'This recording ends before its process did'
}

names_in_reports() {
    need_driver
    explain "$programs/run_names"
    has page.html 'app::tensor&lt;script, 13&gt;::operator&lt;&lt;\(script const&amp;\)'
    lacks page.html 'tensor<'
    has text "Weir's device-pool-1 on device 0 2 allocations? and 0 frees? "
    has text '^Never freed 13 MiB .* app::\(anonymous namespace\)::fill_own_pool'
    lacks text 'include/weir/|weir_allocate'

    cp "$programs/librun_first.so" .
    explain "$reported" plug_ins ./librun_first.so "$programs/librun_second.so"
    has text 'in_the_first \(plug_in.c:[0-9]'
    has text 'in_the_second \(plug_in.c:[0-9]'

    objcopy --strip-debug "$reported" symbols
    explain ./symbols plain
    has text 'load_weights [^ ]*/symbols '
    objcopy --only-keep-debug "$reported" apart.debug
    objcopy --strip-all --add-gnu-debuglink=apart.debug "$reported" stripped
    explain ./stripped plain
    has text "load_weights [^ ]*$(place 'calls the helper')"
    rm apart.debug
    explain ./stripped plain
    lacks text load_weights
    addr2line -fie "$reported" "$(grep -oP '^Never freed 48.*? \K0x[0-9a-f]+(?= [^ ]*/stripped )' text)" >lines
    has lines load_weights

    explain sh -c "./symbols plain && cp '$programs/run_names' symbols"
    has text 'Calls in symbols are shown as addresses: it has changed'
    lacks text 'app::'
}

stacks_beside_a_log() {
    need_driver
    WEIR_DEBUG=log,stacks "$programs/run_names"
    local log=(weir-*-device-pool-1.csv) input
    [[ $(cut -d, -f3,5- "${log[0]}" | xargs) == "Action,Size,Stream allocate,11534336,0 allocate,2097152,0" ]] ||
        fail "the log has: $(<"${log[0]}")"
    for input in "${log[0]}" "${log[0]%csv}stacks"; do
        "$weir" report "$input" -o page.html
        read_page
        has text '^Never freed 13 MiB .*fill_own_pool.* [^ ]*names.cpp:[0-9]'
    done
    status_is 1 "$weir" replay "$input" 2>errors
    has errors 'replay the .csv log beside it'
    sed -i '$d' "${log[0]}"
    "$weir" report "${log[0]}" -o page.html
    read_page
    has text 'more allocations than this log'
    has text '^Never freed 11 MiB'
}

# shellcheck disable=SC2016
the_command_with_a_report() {
    local run=("$weir" run --report /dev/null --) program
    [[ $("${run[@]}" printf '[%s]' '' 'a b' $'\xff' 2>errors) == $'[][a b][\xff]' ]] || fail "the arguments changed"
    [[ $(echo in | "${run[@]}" sh -c 'cat; echo error >&2' 2>&1) == $'in\nerror\nweir run: '* ]] || fail "streams"
    status_is 42 explain sh -c 'exit 42'
    has text 'exited with status 42.*No GPU memory was allocated'
    local signals=(grep -E '^Sig(Ign|Blk)' /proc/self/status)
    diff <("${signals[@]}") <("${run[@]}" "${signals[@]}" 2>errors)
    diff <(env --ignore-signal=PIPE,CHLD --block-signal=USR1 "${signals[@]}") \
        <(env --ignore-signal=PIPE,CHLD --block-signal=USR1 "${run[@]}" "${signals[@]}" 2>errors)
    [[ $(ls /proc/self/fd) == "$("${run[@]}" ls /proc/self/fd 2>errors)" ]] || fail "the descriptors differ"

    [[ $(umask 0 && "${run[@]}" sh -c 'stat -c %a "$WEIR_RUN_RECORDINGS"' 2>errors) == 700 ]] ||
        fail "other users can reach the recordings"

    # `timeout` leaves the terminal's job.
    status_is 130 "$programs/run_terminal" "${run[@]}" sh -c 'echo; exec sleep 60'
    status_is 130 "$programs/run_terminal" "${run[@]}" timeout 30 sh -c 'echo; exec sleep 60'

    # A job of its own, since the system discards SIGTSTP where no shell could continue it.
    set -m
    "${run[@]}" bash -c 'trap "exit 7" USR1; echo $$; while sleep 0.05; do :; done' >id 2>errors &
    set +m
    eventually test -s id
    program=$(<id)
    kill -TSTP $! && eventually is_in_state $! T && eventually is_in_state "$program" T
    kill -CONT $! && eventually is_in_state "$program" S
    kill -USR1 $! && eventually has_ended $!
    status_is 7 wait $!

    rm id
    "${run[@]}" sh -c 'echo $$; exec sleep 600' >id 2>errors &
    eventually test -s id
    kill -KILL $! && eventually has_ended "$(<id)"

    echo old >page.html
    status_is 127 run_cleanly --report page.html ./missing
    status_is 1 run_cleanly --report page.html --log ./page.html touch ran
    has errors 'it is also the log'
    has page.html '^old$'
    status_is 1 run_cleanly --report missing/page.html touch ran
    has errors 'cannot write the report'
    status_is 1 run_cleanly --report - touch ran
    cp "$loading" program
    status_is 1 run_cleanly --report ./program touch ran
    has errors 'it is a program'
    status_is 127 run_cleanly --report new.html ./missing
    [[ ! -e ran && ! -e new.html ]] || fail "a refused run had effects"
}
